"""An HTTP agent that plays back a script, for the faults that no sound server would commit."""

import asyncio
import inspect
import json
import socket
from collections import defaultdict, deque
from dataclasses import dataclass

from aiohttp import web

from a2awire_client import connect

CARD = "/.well-known/agent-card.json"
SEND, STREAM = "/message:send", "/message:stream"
GET, SUBSCRIBE = "/tasks/t1", "/tasks/t1:subscribe"


@dataclass
class Seen:
    path: str
    query: dict
    headers: dict
    body: bytes
    client_cert: dict | None

    @property
    def json(self):
        return json.loads(self.body)


class Scripted:
    """Answers each path with its replies in turn, and with the last of them from then on."""

    def __init__(self, listener, tls=None):
        host, port = listener.getsockname()
        self.url = f"{'https' if tls else 'http'}://{host}:{port}"
        self.requests = []
        self._listener, self._tls = listener, tls
        self._replies = defaultdict(deque)
        self.serve_card()

    async def start(self):
        server = web.Server(self._handle, handler_cancellation=True)
        self._runner = web.ServerRunner(server, shutdown_timeout=0.01)
        await self._runner.setup()
        await web.SockSite(self._runner, self._listener, ssl_context=self._tls).start()
        return self

    async def stop(self):
        await self._runner.cleanup()

    def on(self, path, *replies):
        """A reply is JSON, or a function of the request that gives a response."""
        self._replies[path] = deque(replies)

    def card(self, *interfaces, **members):
        return {
            "name": "scripted",
            "capabilities": {"streaming": True},
            "supportedInterfaces": list(interfaces) or [interface(self.url)],
            **members,
        }

    def serve_card(self, *interfaces, **members):
        self.on(CARD, self.card(*interfaces, **members))

    def connect(self, **options):
        return connect(self.url, **{"backoff": 0.001, **options})

    def seen(self, path):
        return [request for request in self.requests if request.path == path]

    @property
    def calls(self):
        return [request.path for request in self.requests if request.path != CARD]

    async def _handle(self, request):
        headers = {name.lower(): value for name, value in request.headers.items()}
        cert = request.transport.get_extra_info("peercert")
        body = await request.read()
        self.requests.append(Seen(request.path, dict(request.query), headers, body, cert))
        replies = self._replies[request.path]
        if not replies:
            return web.Response(status=404)
        reply = replies.popleft() if len(replies) > 1 else replies[0]
        if not callable(reply):
            return web.json_response(reply)
        response = reply(request)
        return await response if inspect.isawaitable(response) else response


def listener(host="127.0.0.1"):
    return socket.create_server((host, 0))


def interface(url, binding="HTTP+JSON", version="1.0", **more):
    return {"url": url, "protocolBinding": binding, "protocolVersion": version, **more}


def respond(status=200, body=None, **headers):
    data = body if isinstance(body, bytes | None) else json.dumps(body).encode()
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    return lambda _: web.Response(status=status, body=data, headers=headers)


def hang_up(request):
    request.transport.abort()
    return web.Response()


async def silence(_):
    await asyncio.Event().wait()


def framed(event):
    return f"data: {json.dumps(event)}\n\n".encode()


def sse(*steps):
    """A step is an event's JSON, raw bytes, or a function of the request to run there."""

    async def reply(request):
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)
        for step in steps:
            if not callable(step):
                await response.write(step if isinstance(step, bytes) else framed(step))
            elif inspect.isawaitable(outcome := step(request)):
                await outcome
        return response

    return reply


def _status(state, words):
    written = {"state": "TASK_STATE_" + state.upper().replace("-", "_")}
    if words:
        written["message"] = {"messageId": words, "role": "ROLE_AGENT", "parts": [{"text": words}]}
    return written


def task(state, *texts, words=None):
    artifacts = [{"artifactId": "a", "parts": [{"text": text} for text in texts]}] if texts else []
    return {"id": "t1", "contextId": "c1", "status": _status(state, words), "artifacts": artifacts}


def snapshot(*args, **kwargs):
    return {"task": task(*args, **kwargs)}


def status(state, words=None):
    return {"statusUpdate": {"taskId": "t1", "contextId": "c1", "status": _status(state, words)}}


def chunk(text, append=True, id="a"):
    artifact = {"artifactId": id, "parts": [{"text": text}]}
    update = {"taskId": "t1", "contextId": "c1", "artifact": artifact, "append": append}
    return {"artifactUpdate": update}


async def texts(updates):
    return [update.text async for update in updates if update.text]

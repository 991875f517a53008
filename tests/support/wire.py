"""Calls a server as a stranger would: plain JSON in and out, with none of our own codec."""

import contextlib
import json
import uuid
from urllib.parse import quote

import aiohttp
import grpc
from google.protobuf import json_format, message_factory
from google.rpc import error_details_pb2, status_pb2  # noqa: F401 (registers the detail types)

from a2awire_generated import a2a_pb2, a2a_pb2_grpc

BINDINGS = ["grpc", "rest", "jsonrpc"]
SERVICE = a2a_pb2.DESCRIPTOR.services_by_name["A2AService"]

_CONFIGS = "/tasks/{taskId}/pushNotificationConfigs"
ROUTES = {
    "SendMessage": ("POST", "/message:send"),
    "SendStreamingMessage": ("POST", "/message:stream"),
    "GetTask": ("GET", "/tasks/{id}"),
    "ListTasks": ("GET", "/tasks"),
    "CancelTask": ("POST", "/tasks/{id}:cancel"),
    "SubscribeToTask": ("GET", "/tasks/{id}:subscribe"),
    "CreateTaskPushNotificationConfig": ("POST", _CONFIGS),
    "GetTaskPushNotificationConfig": ("GET", _CONFIGS + "/{id}"),
    "ListTaskPushNotificationConfigs": ("GET", _CONFIGS),
    "DeleteTaskPushNotificationConfig": ("DELETE", _CONFIGS + "/{id}"),
    "GetExtendedAgentCard": ("GET", "/extendedAgentCard"),
}


class Refusal(Exception):
    """An error response. `code` is the binding's own: a gRPC name, HTTP status or JSON-RPC code."""

    def __init__(self, code, message, details):
        super().__init__(f"{code}: {message}")
        self.code, self.message = code, message
        by_type = {detail["@type"].rpartition(".")[2]: detail for detail in details}
        self.info = by_type.get("ErrorInfo", {})
        self.reason = self.info.get("reason")
        self.fields = [
            v.get("field") for v in by_type.get("BadRequest", {}).get("fieldViolations", [])
        ]
        self.retry_delay = by_type.get("RetryInfo", {}).get("retryDelay")


async def refusal(call):
    """The Refusal that an awaitable must end in."""
    try:
        result = await call
    except Refusal as error:
        return error
    raise AssertionError(f"not refused: {result}")


def message(*parts, **fields):
    parts = [{"text": part} if isinstance(part, str) else part for part in parts]
    return {"messageId": str(uuid.uuid4()), "role": "ROLE_USER", "parts": parts, **fields}


def state_of(holder):
    """Of a task, or of an event that has a status; as "input-required"."""
    holder = holder.get("task") or holder.get("statusUpdate") or holder
    name = holder.get("status", {}).get("state", "")
    return name.removeprefix("TASK_STATE_").lower().replace("_", "-")


def output_of(task):
    return "".join(p.get("text", "") for a in task.get("artifacts", []) for p in a["parts"])


def words_of(task):
    return "".join(part.get("text", "") for part in task["status"]["message"]["parts"])


def chunks_of(events):
    updates = [event["artifactUpdate"] for event in events if "artifactUpdate" in event]
    return [part["text"] for update in updates for part in update["artifact"]["parts"]]


class Events:
    """An open stream."""

    def __init__(self, first, rest):
        self.first, self._rest = first, rest

    @property
    def task_id(self):
        return self.first["task"]["id"]

    async def next(self):
        return await anext(self._rest)

    async def until(self, state):
        events = [await self.next()]
        while state_of(events[-1]) != state:
            events.append(await self.next())
        return events

    async def rest(self):
        return [event async for event in self._rest]

    async def hang_up(self):
        await self._rest.aclose()


class Wire:
    """The calls of A2A. A subclass's `_replies` makes one on its binding."""

    def __init__(self, server, headers, tenant):
        self.server, self.headers, self.tenant = server, dict(headers or {}), tenant
        self.reply_headers = {}
        self._streams = []

    async def call(self, method, **request):
        async with contextlib.aclosing(self._replies(method, self._addressed(request))) as replies:
            return await anext(replies)

    async def open(self, method, **request):
        replies = self._replies(method, self._addressed(request))
        self._streams.append(replies)
        return Events(await anext(replies), replies)

    def _addressed(self, request):
        return {"tenant": self.tenant, **request} if self.tenant else request

    async def send(self, *parts, configuration=None, **fields):
        """Gives the task, or else the direct message."""
        request = {"message": message(*parts, **fields), "configuration": configuration or {}}
        response = await self.call("SendMessage", **request)
        return response.get("task") or response["message"]

    async def submit(self, *parts, **fields):
        return await self.send(*parts, configuration={"returnImmediately": True}, **fields)

    async def stream(self, *parts, configuration=None, **fields):
        request = {"message": message(*parts, **fields), "configuration": configuration or {}}
        return await self.open("SendStreamingMessage", **request)

    async def get(self, task_id, **fields):
        return await self.call("GetTask", id=task_id, **fields)

    async def list(self, **fields):
        page = await self.call("ListTasks", **fields)
        return {"tasks": [], "nextPageToken": "", "totalSize": 0} | page

    async def cancel(self, task_id):
        return await self.call("CancelTask", id=task_id)

    async def subscribe(self, task_id):
        return await self.open("SubscribeToTask", id=task_id)

    async def finished(self, task_id):
        """Waits for the task to end, and gives it."""
        try:
            await (await self.subscribe(task_id)).rest()
        except Refusal as error:
            if error.reason != "UNSUPPORTED_OPERATION":
                raise
        return await self.get(task_id)


class GrpcWire(Wire):
    binding = "grpc"

    async def _replies(self, method, request):
        described = SERVICE.methods_by_name[method]
        parsed = json_format.ParseDict(
            request,
            message_factory.GetMessageClass(described.input_type)(),
            ignore_unknown_fields=True,
            max_recursion_depth=1000,
        )
        metadata = [(name.lower(), value) for name, value in self.headers.items()]
        call = getattr(a2a_pb2_grpc.A2AServiceStub(self.channel), method)(parsed, metadata=metadata)
        try:
            if described.server_streaming:
                async for reply in call:
                    self.reply_headers = dict(tuple(await call.initial_metadata()))
                    yield json_format.MessageToDict(reply)
            else:
                reply = await call
                self.reply_headers = dict(tuple(await call.initial_metadata()))
                yield json_format.MessageToDict(reply)
        except grpc.aio.AioRpcError as error:
            self.reply_headers = dict(tuple(error.trailing_metadata() or ()))
            status = status_pb2.Status.FromString(
                self.reply_headers.get("grpc-status-details-bin", b"")
            )
            details = json_format.MessageToDict(status).get("details", [])
            raise Refusal(error.code().name, error.details(), details) from None
        finally:
            call.cancel()


class HttpWire(Wire):
    async def _documents(self, verb, path, **options):
        url = self.server.url + path
        async with self.session.request(verb, url, headers=self.headers, **options) as response:
            self.status, self.reply_headers = response.status, response.headers
            if response.content_type != "text/event-stream":
                yield json.loads(await response.read())
                return
            async for line in response.content:
                if line.startswith(b"data:"):
                    yield json.loads(line[5:])


class RestWire(HttpWire):
    binding = "rest"

    async def _replies(self, method, request):
        verb, template = ROUTES[method]
        template = "/{tenant}" + template if request.get("tenant") else template
        in_path = {key: quote(v, safe="") for key, v in request.items() if f"{{{key}}}" in template}
        rest = {key: value for key, value in request.items() if key not in in_path}
        query = {k: v if isinstance(v, str) else json.dumps(v) for k, v in rest.items()}
        options = {"json": rest} if verb == "POST" else {"params": query}
        documents = self._documents(verb, template.format_map(in_path), **options)
        async with contextlib.aclosing(documents):
            async for document in documents:
                if error := document.get("error"):
                    raise Refusal(error["code"], error["message"], error["details"])
                yield document


class JsonRpcWire(HttpWire):
    binding = "jsonrpc"

    async def _replies(self, method, request):
        body = {"jsonrpc": "2.0", "id": 7, "method": method, "params": request}
        async with contextlib.aclosing(self._documents("POST", "/", json=body)) as documents:
            async for document in documents:
                if error := document.get("error"):
                    raise Refusal(error["code"], error["message"], error["data"])
                assert document["id"] == 7
                yield document["result"]


@contextlib.asynccontextmanager
async def open_wire(server, binding, headers=None, tenant="", ssl=True, grpc_credentials=None):
    """`server` is anything with a `url` and a `grpc_address`."""
    async with contextlib.AsyncExitStack() as stack:
        wire = {"grpc": GrpcWire, "rest": RestWire, "jsonrpc": JsonRpcWire}[binding](
            server, headers, tenant
        )
        if binding == "grpc":
            options = [
                ("grpc.max_receive_message_length", -1),
                ("grpc.use_local_subchannel_pool", 1),
            ]
            if grpc_credentials:
                channel = grpc.aio.secure_channel(server.grpc_address, grpc_credentials, options)
            else:
                channel = grpc.aio.insecure_channel(server.grpc_address, options)
            wire.channel = await stack.enter_async_context(channel)
        else:
            connector = aiohttp.TCPConnector(limit=0, ssl=ssl)
            session = aiohttp.ClientSession(connector=connector, read_bufsize=2**20)
            wire.session = await stack.enter_async_context(session)
        try:
            yield wire
        finally:
            for stream in wire._streams:
                with contextlib.suppress(RuntimeError):  # a task is still reading it
                    await stream.aclose()

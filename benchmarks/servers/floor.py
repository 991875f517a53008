"""The floor: bare grpcio and ASGI handlers that only parse and answer. No task is kept."""

import sys

import grpc
import orjson
import uvicorn
import uvloop

from a2awire_generated import a2a_pb2 as a2a
from a2awire_generated import a2a_pb2_grpc
from benchmarks.servers import CHUNK

IDS = {"taskId": "t" * 36, "contextId": "c" * 36}
DONE = {"state": "TASK_STATE_COMPLETED"}


class Servicer(a2a_pb2_grpc.A2AServiceServicer):
    async def SendMessage(self, request, context):
        response = a2a.SendMessageResponse()
        task = response.task
        task.id, task.context_id = IDS.values()
        task.status.state = a2a.TASK_STATE_COMPLETED
        task.artifacts.add(artifact_id="out", parts=request.message.parts)
        task.history.append(request.message)
        return response

    async def SendStreamingMessage(self, request, context):
        for _ in range(int(request.message.parts[0].text.split()[1])):
            event = a2a.StreamResponse()
            update = event.artifact_update
            update.task_id, update.context_id = IDS.values()
            update.artifact.parts.add(text=CHUNK)
            await context.write(event)
        await context.write(a2a.StreamResponse(status_update={"status": DONE}))


async def app(scope, receive, send):
    request = orjson.loads((await receive())["body"])
    message = request.get("params", request)["message"]
    text = message["parts"][0]["text"]

    def encode(result):
        rpc = "params" in request
        return orjson.dumps(
            {"jsonrpc": "2.0", "id": request["id"], "result": result} if rpc else result
        )

    if not text.startswith("chunks "):
        artifacts = [{"artifactId": "out", "parts": message["parts"]}]
        task = {"id": IDS["taskId"], "status": DONE, "artifacts": artifacts, "history": [message]}
        body = encode({"task": task})
        headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        await send({"type": "http.response.body", "body": body})
        return
    headers = [(b"content-type", b"text/event-stream")]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    for _ in range(int(text.split()[1])):
        line = b"data: %b\n\n" % encode(
            {"artifactUpdate": {**IDS, "artifact": {"parts": [{"text": CHUNK}]}}}
        )
        await send({"type": "http.response.body", "body": line, "more_body": True})
    last = b"data: %b\n\n" % encode({"statusUpdate": {**IDS, "status": DONE}})
    await send({"type": "http.response.body", "body": last})


async def main(port, grpc_port, store):
    server = grpc.aio.server()
    server.add_insecure_port(f"127.0.0.1:{grpc_port}")
    a2a_pb2_grpc.add_A2AServiceServicer_to_server(Servicer(), server)
    await server.start()
    options = {"http": "httptools", "access_log": False, "proxy_headers": False, "lifespan": "off"}
    await uvicorn.Server(
        uvicorn.Config(app, port=int(port), timeout_keep_alive=600, **options)
    ).serve()


if __name__ == "__main__":
    uvloop.run(main(*sys.argv[1:]))

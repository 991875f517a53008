"""Scripts of other people's servers, each in the shapes that its framework really sends."""

import json

from aiohttp import web

from tests.client.scripted import framed, interface, respond, sse

ANSWER = "We open at nine."
TOKENS = ["We", " open", " at", " nine."]
IDS = {"taskId": "t1", "contextId": "c1"}


def text(words, **more):
    return {"kind": "text", "text": words, **more}


def message(*parts, id="m", role="ROLE_AGENT", **more):
    return {"kind": "message", "messageId": id, "role": role, "parts": list(parts), **more}


def status(state, said=None):
    return {"state": state} | ({"message": said} if said else {})


def task(state, said=None, **more):
    return {"kind": "task", "id": "t1", "contextId": "c1", "status": status(state, said), **more}


def update(state, said=None):
    return {**IDS, "kind": "status-update", "status": status(state, said)}


def artifact(*parts):
    return {"artifactId": "a", "parts": list(parts)}


def artifact_update(*parts):
    return {**IDS, "kind": "artifact-update", "artifact": artifact(*parts)}


def rpc(result):
    return {"jsonrpc": "2.0", "id": 1, "result": result}


def stream(*results):
    """All in one write, since the client waits only a moment for what follows a last status."""
    return sse(b"".join(framed(rpc(each)) if isinstance(each, dict) else each for each in results))


def refusal(code, words="no"):
    return respond(body={"jsonrpc": "2.0", "id": 1, "error": {"code": code, "message": words}})


UNKNOWN_METHOD = refusal(-32601)


def serve(peer, methods, version="1.0", otherwise=UNKNOWN_METHOD):
    """A JSON-RPC agent. Each method has a result, or a function that gives the response."""

    def dispatch(request):
        reply = methods.get(peer.requests[-1].json["method"], otherwise)
        return (reply if callable(reply) else respond(body=rpc(reply)))(request)

    peer.serve_card(interface(f"{peer.url}/rpc", "JSONRPC", version))
    peer.on("/rpc", dispatch)


ASKED = message(text("When?"), id="q", role="ROLE_USER")
SAID = message(text(ANSWER), **IDS)
SUBMITTED, WORKING = "TASK_STATE_SUBMITTED", "TASK_STATE_WORKING"
COMPLETED, PAUSED = "TASK_STATE_COMPLETED", "TASK_STATE_INPUT_REQUIRED"
OPENING = {"task": task(SUBMITTED, history=[ASKED])}
STOCK = message(text("Task completed successfully"), id="stock", taskId="t1")


def langgraph(peer):
    notes = [update(WORKING, message(text(token), id=token)) for token in TOKENS]
    events = OPENING, *notes, artifact_update(text(ANSWER)), update(COMPLETED)
    methods = {
        "SendStreamingMessage": stream(*events),
        "SendMessage": {"task": task(COMPLETED, artifacts=[artifact(text(ANSWER))])},
        "GetTask": task(COMPLETED, STOCK, history=[ASKED, SAID]),
    }
    serve(peer, methods)


def langgraph_with_a_broken_stream(peer):
    methods = {
        "SendStreamingMessage": stream(OPENING, artifact_update(text("We open"))),
        "SendMessage": OPENING,
        "GetTask": task(COMPLETED, STOCK, history=[ASKED, SAID]),
    }
    serve(peer, methods)


def a_message_for_each_token(peer):
    tokens = [message(), *(message(text(token)) for token in TOKENS)]
    events = stream(*({"message": token} for token in tokens))
    serve(peer, {"SendStreamingMessage": events, "SendMessage": {"message": SAID}})


def tokens_and_then_the_whole_message(peer):
    events = stream(*(message(text(token)) for token in TOKENS), SAID)
    serve(peer, {"SendStreamingMessage": events, "SendMessage": SAID})


def _in_working_statuses(peer, *texts):
    said = [message(text(words), id=words, **IDS) for words in texts]
    notes = [{"statusUpdate": update(WORKING, each)} for each in said]
    methods = {
        "SendStreamingMessage": stream(OPENING, *notes, {"statusUpdate": update(COMPLETED)}),
        "SendMessage": OPENING,
        "GetTask": task(COMPLETED, history=[ASKED, *said]),
    }
    serve(peer, methods)


def the_answer_as_a_working_status(peer):
    _in_working_statuses(peer, "Looking it up", ANSWER)


def tokens_as_working_statuses(peer):
    _in_working_statuses(peer, *TOKENS)


def a_working_status_and_no_get_task(peer):
    events = stream(OPENING, update(WORKING, SAID), update(COMPLETED))
    serve(peer, {"SendStreamingMessage": events})


def fasta2a(peer):
    methods = {
        "SendStreamingMessage": stream(OPENING, {"statusUpdate": update(COMPLETED)}),
        "SendMessage": OPENING,
        "GetTask": {"task": task(COMPLETED, artifacts=[artifact(text(ANSWER))], history=[SAID])},
    }
    serve(peer, methods)


def agno(peer):
    thinking = {"agno_content_category": "reasoning"}
    events = (
        update("working"),
        message(text("Hm."), id="r", role="agent", metadata=thinking, **IDS),
        *(message(text(token), role="agent", **IDS) for token in TOKENS),
        update("completed"),
        task("completed", history=[message(text(ANSWER), role="agent", **IDS)]),
    )
    invalid = respond(400, {"detail": "Invalid A2A request: 1 validation error"})
    serve(peer, {"message/stream": stream(*events)}, "0.3", otherwise=invalid)


def tokens_and_then_an_artifact(peer):
    tokens = (message(text(token), **IDS) for token in TOKENS)
    events = stream(OPENING, *tokens, artifact_update(text(ANSWER)), update(COMPLETED))
    serve(peer, {"SendStreamingMessage": events})


def an_artifact_and_then_the_same_as_a_message(peer):
    events = stream(OPENING, artifact_update(text(ANSWER)), SAID, update(COMPLETED))
    serve(peer, {"SendStreamingMessage": events})


def an_artifact_after_the_last_status(peer):
    events = stream(OPENING, update(COMPLETED), artifact_update(text(ANSWER)))
    serve(peer, {"SendStreamingMessage": events})


def a_last_task_with_nothing_in_it(peer):
    methods = {
        "SendStreamingMessage": stream(OPENING, task(COMPLETED)),
        "SendMessage": task(COMPLETED),
        "GetTask": task(COMPLETED, artifacts=[artifact(text(ANSWER))]),
    }
    serve(peer, methods)


def adk(peer):
    parts = text("Hm, the hours.", metadata={"adk_thought": True}), text(ANSWER)
    methods = {
        "SendStreamingMessage": stream(OPENING, artifact_update(*parts), update(COMPLETED)),
        "SendMessage": OPENING,
        "GetTask": task(COMPLETED, artifacts=[artifact(*parts)]),
    }
    serve(peer, methods)


def lines_of_json(peer):
    events = OPENING, artifact_update(text(ANSWER)), update(COMPLETED)
    body = "\r\n".join(json.dumps(rpc(event)) for event in events)
    lines = lambda _: web.Response(text=body, content_type="application/json")  # noqa: E731
    serve(peer, {"SendStreamingMessage": lines})


def a_card_that_promises_streams_in_vain(peer):
    done = task("completed", artifacts=[artifact(text(ANSWER))])
    serve(peer, {"SendMessage": OPENING, "GetTask": done})


def http_and_json_of_0_3(peer):
    def said(**payload):
        return {name: IDS | {"id": "t1"} | value for name, value in payload.items()}

    done = {"status": {"state": COMPLETED, "message": {"content": [{"text": ANSWER}]}}}
    peer.serve_card(supportedInterfaces=None, url=f"{peer.url}/a2a", preferredTransport="REST")
    opening = said(task={"status": {"state": WORKING}})
    peer.on("/a2a/v1/message:stream", sse(opening, said(statusUpdate=done)))
    peer.on("/a2a/v1/message:send", opening)
    peer.on("/a2a/v1/tasks/t1", {"id": "t1", **done})


SERVERS = [
    langgraph,
    langgraph_with_a_broken_stream,
    a_message_for_each_token,
    tokens_and_then_the_whole_message,
    the_answer_as_a_working_status,
    tokens_as_working_statuses,
    a_working_status_and_no_get_task,
    fasta2a,
    agno,
    tokens_and_then_an_artifact,
    an_artifact_and_then_the_same_as_a_message,
    an_artifact_after_the_last_status,
    a_last_task_with_nothing_in_it,
    adk,
    lines_of_json,
    a_card_that_promises_streams_in_vain,
    http_and_json_of_0_3,
]

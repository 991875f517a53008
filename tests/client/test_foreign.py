"""Servers and cards that bend the protocol get the right answer, or an error that says why."""

import pytest

from a2awire_client import ConnectionLost, Result, TaskFailed, Unreachable, connect
from a2awire_protocol import (
    Internal,
    InvalidAgentResponse,
    InvalidArgument,
    Task,
    TooLarge,
    VersionNotSupported,
    cards,
    from_dict,
    lifecycle,
)
from tests.client import foreign
from tests.client.foreign import (
    ANSWER,
    ASKED,
    COMPLETED,
    OPENING,
    PAUSED,
    artifact_update,
    message,
    serve,
    stream,
    task,
    text,
    update,
)
from tests.client.scripted import CARD, GET, interface, respond, snapshot, texts


@pytest.mark.parametrize("script", foreign.SERVERS)
async def test_every_way_of_calling_gives_the_answer_once(peer, script):
    script(peer)
    async with peer.connect() as remote:
        updates = [update async for update in remote.stream("When?")]
        results = [await remote.send("When?"), await remote.send("When?", timeout=60)]
        started = await remote.send("When?", wait=False)
        ended = started.state == lifecycle.COMPLETED
        results.append(started if ended else await remote.wait(started.task.id))
    assert "".join(update.text for update in updates) == ANSWER
    assert not any(update.replaced for update in updates)
    for result in (*results, updates[-1].result):
        assert (result.text, Result(result.task, result.message).text) == (ANSWER, ANSWER)


@pytest.mark.parametrize("script", [foreign.agno, foreign.a_message_for_each_token])
async def test_tokens_are_given_as_they_come(peer, script):
    script(peer)
    async with peer.connect() as remote:
        assert await texts(remote.stream("When?")) == foreign.TOKENS


async def test_a_message_that_ends_a_running_tasks_stream_is_the_answer(peer):
    serve(peer, {"SendStreamingMessage": stream(OPENING, foreign.SAID)})
    async with peer.connect() as remote:
        assert (await remote.send("When?")).text == ANSWER


@pytest.mark.parametrize(
    ("said", "answer"),
    [
        (["Looking", "Found it", "Nine."], "Nine."),
        (["It", " is", " 100", "0"], "It is 1000"),
        (["It", " is", " nine", "It is nine"], "It is nine"),
    ],
)
def test_an_answer_in_the_history_is_told_from_notes_and_repeats(said, answer):
    history = [ASKED, *(message(text(words), id=words) for words in said)]
    assert Result(from_dict(Task, task(COMPLETED, history=history))).text == answer


async def test_messages_before_a_pause_are_its_question(peer):
    events = stream(OPENING, message(text("Which")), message(text(" day?")), update(PAUSED))
    serve(peer, {"SendStreamingMessage": events})
    async with peer.connect() as remote:
        assert (await remote.send("When?")).question == "Which day?"


async def test_an_interrupt_is_a_question_and_can_be_answered(peer):
    interrupt = artifact_update({"kind": "data", "data": {"id": "i1", "value": "Which day?"}})
    asking = stream(OPENING, interrupt, update(PAUSED, message(text(""))))
    methods = {"SendStreamingMessage": asking, "GetTask": task(PAUSED, history=[ASKED])}
    serve(peer, methods)
    async with peer.connect() as remote:
        [*_, last] = [update async for update in remote.stream("When?")]
        assert last.question == last.result.question == last.result.text == "Which day?"
        answering = stream(OPENING, artifact_update(text(ANSWER)), update(COMPLETED))
        methods["SendStreamingMessage"] = answering
        assert (await remote.answer(last.result, "Monday")).text == ANSWER


async def test_a_question_that_is_only_in_the_stored_task_is_looked_up(peer):
    stored = task(PAUSED, history=[ASKED, message(text("Which day?"))])
    serve(peer, {"SendStreamingMessage": stream(OPENING, update(PAUSED)), "GetTask": stored})
    async with peer.connect() as remote:
        assert (await remote.send("When?")).question == "Which day?"


async def test_a_reason_that_comes_after_the_failure_is_kept(peer):
    events = update("failed"), task("failed", history=[message(text("Error: no model"))])
    serve(peer, {"SendStreamingMessage": stream(*events)})
    async with peer.connect() as remote:
        with pytest.raises(TaskFailed, match="Error: no model"):
            _ = (await remote.send("When?")).text


async def test_a_progress_note_is_no_answer_and_a_failed_lookup_no_empty_one(peer):
    events = stream(OPENING, update("working", message(text("Busy"))), update(COMPLETED))
    methods = {"SendStreamingMessage": events, "GetTask": task(COMPLETED, history=[ASKED])}
    serve(peer, methods)
    async with peer.connect() as remote:
        assert (await remote.send("When?")).text == ""
        methods["GetTask"] = foreign.refusal(-32603, "the store is down")
        with pytest.raises(Internal, match="store is down") as caught:
            await remote.send("When?")
    assert caught.value.metadata["taskId"] == "t1"


@pytest.mark.parametrize(
    ("event", "cause"),
    [
        ({"laterKind": {}}, "its members are 'laterKind'"),
        (update("pondering"), "'pondering' is no state"),
        (artifact_update({"kind": "audio", "audio": "..."}), "a part holds 'audio'"),
        (b"data: nine\n\n", "not valid JSON"),
    ],
)
async def test_what_cannot_be_understood_is_an_error(peer, event, cause):
    serve(peer, {"SendStreamingMessage": stream(OPENING, event, update(COMPLETED))})
    async with peer.connect() as remote:
        with pytest.raises(InvalidAgentResponse, match=cause):
            await remote.send("When?")


@pytest.mark.parametrize("opening", [[], [update("working")]], ids=["direct", "in a task"])
async def test_tokens_that_are_cut_off_are_no_answer(peer, opening):
    serve(peer, {"SendStreamingMessage": stream(*opening, message(text("We")), b'data: {"res')})
    async with peer.connect() as remote:
        with pytest.raises(ConnectionLost) as caught:
            await remote.send("When?", message_id="m1")
    assert (caught.value.message_id, caught.value.task_id) == ("m1", "t1" * len(opening))


async def test_files_and_data_are_read_in_either_spelling(peer):
    old = {"kind": "file", "file": {"name": "a.txt", "bytes": "aGk=", "mimeType": "text/plain"}}
    new = {"raw": "aGk=", "filename": "a.txt", "mediaType": "text/plain"}
    events = {"task": task("completed", artifacts=[foreign.artifact(old, new, {"data": [1]})])}
    serve(peer, {"SendStreamingMessage": stream(events)})
    async with peer.connect() as remote:
        result = await remote.send("When?")
    assert [(file.name, file.content) for file in result.files] == [("a.txt", b"hi")] * 2
    assert result.data == [[1]]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"status": {"state": "TASK_STATE_PONDERING"}}, "is no state"),
        ({"artifacts": [{"parts": [{"audio": "..."}]}]}, "a part holds 'audio'"),
    ],
)
async def test_nothing_is_skipped_over_the_http_and_json_of_0_3_either(peer, change, cause):
    peer.serve_card(interface(peer.url, version="0.3"))
    peer.on("/v1/tasks/t1", {"id": "t1", "status": {"state": COMPLETED}} | change)
    async with peer.connect() as remote:
        with pytest.raises(InvalidAgentResponse, match=cause):
            await remote.get("t1")


async def test_no_file_is_sent_to_a_0_3_server_whose_kind_is_not_known_yet(peer, monkeypatch):
    monkeypatch.setattr("uuid.uuid4", lambda: "none")
    peer.serve_card(interface(peer.url, version="0.3"))
    peer.on("/v1/tasks/none", respond(503), respond(404, {"code": -32001, "message": "no"}))
    peer.on("/v1/message:stream", {"message": {"content": [{"text": "got it"}]}})
    async with peer.connect() as remote:
        with pytest.raises(Unreachable, match="503"):
            await remote.send(b"hi")
        await remote.send(b"hi")
    [sent] = peer.seen("/v1/message:stream")
    assert sent.json["message"]["content"][0]["file"]["fileWithBytes"] == "aGk="


@pytest.mark.parametrize("unknown", [respond(500), foreign.UNKNOWN_METHOD])
async def test_a_server_of_0_3_under_a_card_of_1_0_is_named_with_the_way_through(peer, unknown):
    methods = {"message/stream": stream(foreign.SAID), "tasks/get": foreign.refusal(-32001)}
    serve(peer, methods, otherwise=unknown)
    async with peer.connect() as remote:
        with pytest.raises(VersionNotSupported, match=r'version="0\.3"'):
            await remote.send("When?")
    async with peer.connect(version="0.3") as remote:
        assert (await remote.send("When?")).text == ANSWER


async def test_a_mere_fault_is_not_blamed_on_the_version(peer):
    missing = foreign.refusal(-32001)
    serve(peer, {"GetTask": missing, "tasks/get": missing}, otherwise=respond(500))
    async with peer.connect() as remote:
        with pytest.raises(Internal):
            await remote.send("When?")


async def test_long_response_headers_are_read_up_to_a_limit(peer):
    done = task(COMPLETED)
    peer.on(GET, respond(body=done, policy="x" * 9000), respond(body=done, policy="x" * 200_000))
    async with peer.connect() as remote:
        assert (await remote.get("t1")).id == "t1"
        with pytest.raises(TooLarge, match="header"):
            await remote.get("t1")


@pytest.mark.parametrize("capabilities", [{"streaming": "True"}, {"streaming": 1}, ["streaming"]])
def test_a_cards_values_are_read_where_their_meaning_is_plain(capabilities):
    document = {"version": 2, "capabilities": capabilities, "skills": [{"tags": "hours"}]}
    card = cards.read_card(document)
    assert (card.version, card.capabilities.streaming, card.skills[0].tags) == (
        "2",
        True,
        ["hours"],
    )
    with pytest.raises(InvalidArgument):
        cards.read_card(document, strict=True)


def test_the_oldest_way_to_name_security_is_read():
    card = cards.read_card({"authentication": {"schemes": ["Bearer", "apiKey", "public"]}})
    assert card.security_schemes["Bearer"].http_auth_security_scheme.scheme == "Bearer"
    assert card.security_schemes["apiKey"].api_key_security_scheme.name == "X-API-Key"
    assert [list(each.schemes) for each in card.security_requirements] == [["Bearer"], ["apiKey"]]


@pytest.mark.parametrize("host", ["0.0.0.0", "[::]", "localhost", "127.0.0.1"])
async def test_an_address_inside_the_servers_container_leads_to_the_cards_origin(
    peer, closed_address, host
):
    peer.on("/a" + CARD, peer.card(interface(f"http://{host}:{closed_address.split(':')[1]}/a")))
    peer.on("/a/message:stream", snapshot("completed", ANSWER))
    async with connect(f"{peer.url}/a") as remote:
        assert (await remote.send("When?")).text == ANSWER

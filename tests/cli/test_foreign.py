"""The command line gives other people's answers once, and their questions."""

import pytest

from tests.client import foreign
from tests.client import scripted as script
from tests.client.test_calls import IDEMPOTENT


@pytest.mark.parametrize("server", foreign.SERVERS)
async def test_the_answer_is_shown_once(cli, scripted, server):
    server(scripted)
    sent = await cli("send", "When?", "--check", "--poll-interval=1ms")
    assert (sent.status, sent.out.count(foreign.ANSWER), sent.out.count("nine")) == (0, 1, 1), sent
    assert "Hm" not in sent.out and "successfully" not in sent.out
    written = await cli("send", "When?", "-o", "json", "--poll-interval=1ms")
    assert "nine." in written.out


async def test_an_interrupt_is_shown_as_the_question(cli, scripted):
    interrupt = foreign.artifact_update({"data": {"id": "i1", "value": "Which day?"}})
    events = foreign.stream(foreign.OPENING, interrupt, foreign.update(foreign.PAUSED))
    foreign.serve(scripted, {"SendStreamingMessage": events})
    assert "Status:\n  Which day?\n" in (await cli("send", "When?")).out


async def test_a_wrong_version_names_the_flag(cli, scripted):
    methods = {"message/stream": foreign.stream(foreign.SAID), "tasks/get": foreign.refusal(-32001)}
    foreign.serve(scripted, methods, otherwise=script.respond(500))
    (await cli("send", "When?")).failed_with(1, "give --a2a-version 0.3")
    assert foreign.ANSWER in (await cli("send", "When?", "--a2a-version", "0.3")).out


async def test_a_loose_card_is_shown_but_not_valid(cli, scripted):
    scripted.serve_card(capabilities={"streaming": "True"}, authentication={"schemes": ["Bearer"]})
    card = await cli("card", "get")
    assert (card.field("Streaming"), card.field("Security")) == (["yes"], ["Bearer: HTTP Bearer"])
    (await cli("card", "get", "--validate")).failed_with(1, "streaming: must be true or false")


async def test_a_repeated_header_keeps_its_values(cli, scripted):
    scripted.on(script.GET, script.task("completed"))
    await cli("task", "get", "t1", "--svc-param", "X-Tag: a", "--svc-param", "x-tag:b")
    assert scripted.seen(script.GET)[0].headers["x-tag"] == "a, b"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [(["chat", "--task-id", ""], "is empty"), (["send", "hi", "--audience", "a"], "--client-id")],
)
async def test_a_flag_is_never_ignored(cli, scripted, arguments, cause):
    (await cli(*arguments, stdin=b"hi\n")).failed_with(2, cause)
    assert scripted.requests == []


async def test_a_send_that_is_lost_says_how_to_rejoin_it(cli, scripted):
    scripted.serve_card(capabilities=IDEMPOTENT)
    scripted.on(script.STREAM, script.hang_up)
    sent = await cli("send", "hi", "--poll-interval=1ms")
    [message_id] = {each.json["message"]["messageId"] for each in scripted.seen(script.STREAM)}
    sent.failed_with(3, f"--message-id {message_id}")

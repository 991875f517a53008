"""Short texts take a cheaper way from `yield` to their readers, which must not show."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from a2awire_protocol import StreamResponse, TaskFold, to_json
from a2awire_protocol.fold import copy_task
from a2awire_protocol.lifecycle import WORKING
from a2awire_server import agent
from a2awire_server.engine.tokens import LONGEST_TOKEN, Token, TokenPattern
from tests.support.wire import output_of, state_of

AWKWARD = st.text(st.sampled_from('%b"\\\0é😀 '), max_size=LONGEST_TOKEN)


def appending(artifact_id, text, **ids):
    artifact = {"artifact_id": artifact_id, "parts": [{"text": text}]}
    return StreamResponse(artifact_update={"artifact": artifact, "append": True, **ids})


@given(AWKWARD, AWKWARD, st.lists(AWKWARD, max_size=4))
def test_a_token_is_written_as_its_event_would_be(context_id, artifact_id, texts):
    pattern = TokenPattern("task", context_id, artifact_id)
    for token in [Token(pattern, text) for text in texts]:
        event = appending(artifact_id, token.text, task_id="task", context_id=context_id)
        assert (token.json, token.wire) == (to_json(event), event.SerializeToString())


@given(st.lists(st.tuples(st.sampled_from("ab"), st.sampled_from(["token", "event", "replace"]))))
def test_tokens_fold_as_their_events_would(steps):
    quick, plain = TaskFold(), TaskFold()
    quick.task.status.state = plain.task.status.state = WORKING
    for number, (artifact_id, kind) in enumerate(steps):
        event = appending(artifact_id, str(number))
        event.artifact_update.append = kind != "replace"
        plain.apply(event)
        if kind == "token":
            quick.append_text(artifact_id, str(number))
        else:
            quick.apply(event)
    shown = [copy_task(fold.task, type(fold.task)()) for fold in (quick, plain)]
    assert shown[0] == shown[1]


async def test_tokens_keep_their_place_among_other_output(start):
    @agent
    async def talker(turn):
        for piece in ("a", "b", "c" * (LONGEST_TOKEN + 1), "d", {"n": 1}, "e", "f"):
            yield piece

    wire = await start(talker)
    task = await wire.send("hello")
    parts = [{"text": "ab" + "c" * (LONGEST_TOKEN + 1) + "d"}, {"data": {"n": 1}}, {"text": "ef"}]
    assert task["artifacts"][0]["parts"] == parts
    assert task == await wire.get(task["id"])


@pytest.mark.parametrize("piece", ["\ud800", "x"])
async def test_a_token_that_cannot_be_kept_fails_its_task(serve, dial, piece):
    @agent
    async def talker(turn):
        yield "fine"
        for _ in range(1000):
            yield piece

    task = await (await dial(await serve(talker, max_task_bytes=20_000))).send("hello")
    assert state_of(task) == "failed" and output_of(task).startswith("fine")

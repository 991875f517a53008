"""What an agent's function is given, and what it may give back."""

import asyncio
import base64
import threading

import pytest

from a2awire_protocol import File, Part
from a2awire_server import Failed, InputRequired, SetupError, agent
from tests.support.wire import chunks_of, output_of, state_of, words_of


def nested(depth):
    return {"a": nested(depth - 1)} if depth else 1


@pytest.fixture
def run(serve, dial):
    async def send_once(function, *parts, **settings):
        wire = await dial(await serve(agent(function), **settings), "rest")
        return await wire.send(*parts or ["go"])

    return send_once


async def test_every_kind_of_content(start, tmp_path):
    (tmp_path / "report.csv").write_bytes(b"a,b")

    @agent
    async def everything(turn):
        link = File("x.png", url="https://example.com/x.png")
        marked = Part(text="*hi*", media_type="text/markdown")
        return "text", {"n": 3}, [1, None], b"\0\xff", tmp_path / "report.csv", link, marked

    [artifact] = (await (await start(everything)).send("go"))["artifacts"]
    assert artifact["parts"] == [
        {"text": "text"},
        {"data": {"n": 3}},
        {"data": [1, None]},
        {"raw": "AP8=", "mediaType": "application/octet-stream"},
        {"raw": "YSxi", "filename": "report.csv", "mediaType": "text/csv"},
        {"url": "https://example.com/x.png", "filename": "x.png", "mediaType": "image/png"},
        {"text": "*hi*", "mediaType": "text/markdown"},
    ]


async def test_a_turn_has_the_message_in_plain_python(serve, dial, binding):
    turns = []

    @agent(input_modes=["*/*"])
    async def looker(turn):
        turns.append((turn, turn.task))

    wire = await dial(await serve(looker), binding, headers={"X-Trace": "abc"})
    file = {"raw": base64.b64encode(b"bytes").decode(), "filename": "a.bin", "mediaType": "x/y"}
    task = await wire.send("one", {"data": {"seats": 3, "ratio": 0.5}}, file, "two")
    [(turn, seen)] = turns
    assert (state_of(task), "artifacts" in task) == ("completed", False)
    assert (turn.text, turn.files) == ("one\ntwo", [File("a.bin", b"bytes", "x/y")])
    assert repr(turn.data) == "[{'ratio': 0.5, 'seats': 3}]"
    assert (seen.id, turn.message.task_id) == (task["id"], task["id"])
    assert (turn.headers["x-trace"], turn.tenant, bool(turn.caller)) == ("abc", "", False)


async def test_a_plain_function_runs_in_a_thread_and_can_report(start):
    release = threading.Event()

    @agent
    def blocking(turn):
        turn.progress("waiting")
        yield turn.artifact("side", id="notes")
        release.wait()
        yield "!"

    wire = await start(blocking)
    sent = await wire.stream("go")
    early = [await sent.next() for _ in range(4)]
    assert (words_of(early[1]["statusUpdate"]), chunks_of(early)) == ("waiting", ["side", "notes"])
    assert state_of(await wire.get(sent.task_id)) == "working"  # the loop is not blocked
    release.set()
    assert chunks_of(await sent.rest()) == ["!"]


async def test_a_canceled_thread_is_stopped_at_its_next_report(start):
    release, outcome, loop = threading.Event(), asyncio.Queue(), asyncio.get_running_loop()

    @agent
    def blocking(turn):
        turn.progress("started")
        release.wait()
        try:
            turn.artifact("late")
        except BaseException as error:
            loop.call_soon_threadsafe(outcome.put_nowait, (turn.canceled, type(error)))

    wire = await start(blocking)
    sent = await wire.stream("go")
    await sent.next(), await sent.next()
    canceled = await wire.cancel(sent.task_id)
    release.set()
    assert await outcome.get() == (True, asyncio.CancelledError)
    assert await wire.get(sent.task_id) == canceled


async def test_an_agent_that_swallows_its_cancellation_changes_nothing(start):
    running, over = asyncio.Event(), asyncio.Event()

    @agent
    async def stubborn(turn):
        running.set()
        try:
            await asyncio.Future()
        except asyncio.CancelledError:
            asyncio.current_task().add_done_callback(lambda _: over.set())
            return "done anyway"

    wire = await start(stubborn)
    task = await wire.submit("go")
    await running.wait()
    canceled = await wire.cancel(task["id"])
    await over.wait()
    assert await wire.get(task["id"]) == canceled and "artifacts" not in canceled


@pytest.mark.parametrize(
    ("output", "cause"),
    [
        (nested(31), "nested more than 30"),
        ({"ref": 2**53 + 1}, "data.ref: is an integer that a double cannot hold"),
        ({"x": float("nan")}, "finite"),
        ({1: "x"}, "keys must be strings"),
        ({"x": object()}, "not a JSON value"),
        ("\ud800", "not valid Unicode"),
        (Part(), "needs one of"),
        (42, "not int"),
    ],
    ids=range(8),
)
async def test_output_that_could_not_be_read_back_fails_the_task(run, caplog, output, cause):
    async def careless(turn):
        return output

    task = await run(careless)
    assert (state_of(task), "artifacts" in task) == ("failed", False)
    assert cause in caplog.text


@pytest.mark.parametrize("state", [{"when": object()}, {"by_id": {1: "x"}}])
async def test_state_that_would_not_come_back_the_same_fails_the_task(run, caplog, state):
    async def forgetful(turn):
        turn.state.update(state)
        raise InputRequired("?")

    assert state_of(await run(forgetful)) == "failed"
    assert "turn.state must hold only JSON values" in caplog.text


async def test_a_pause_inside_a_task_group_is_a_pause(run):
    async def ask():
        raise InputRequired("which?")

    async def grouped(turn):
        async with asyncio.TaskGroup() as group:
            group.create_task(ask())

    assert words_of(await run(grouped)) == "which?"


async def test_a_decorated_function_and_a_callable_object_work(run):
    class Model:
        async def __call__(self, turn):
            yield "from "
            yield "an object"

    async def inner(turn):
        return "wrapped"

    assert output_of(await run(Model())) == "from an object"
    assert output_of(await run(lambda turn: inner(turn))) == "wrapped"


def test_the_card_comes_from_the_function():
    @agent
    async def shout(turn):
        """Repeats what it hears, louder."""

    [skill] = shout.card.skills
    assert (shout.card.name, skill.id, list(skill.tags)) == ("shout", "shout", ["shout"])
    assert shout.card.description == skill.description == "Repeats what it hears, louder."


def test_one_item_stands_for_a_list_of_it():
    one = {"extensions": "urn:x", "skills": {"id": "a"}, "input_modes": "a/b", "former_names": "ex"}
    bare, listed = (
        agent(**given)(lambda turn: None) for given in (one, {k: [v] for k, v in one.items()})
    )
    assert (bare.card, bare.names, bare.extensions) == (listed.card, listed.names, {"urn:x"})


def test_a_mistaken_declaration_says_what_is_wrong():
    with pytest.raises(TypeError, match="one argument"):
        agent(lambda: None)
    with pytest.raises(TypeError, match="no argument skill"):
        agent(skill=[])
    with pytest.raises(SetupError, match="not a media type"):
        agent(input_modes=["text"])(lambda turn: None)
    with pytest.raises(SetupError, match=r"provider\.url: is required"):
        agent(provider={"organization": "Example"})(lambda turn: None)


async def test_on_cancel_hears_of_a_paused_task_once(start, store):
    heard = asyncio.Queue()

    @agent
    async def booker(turn):
        turn.state["hold"] = turn.text
        raise InputRequired("Confirm?")

    @booker.on_cancel
    async def release(turn):
        heard.put_nowait((turn.state["hold"], turn.task.id))

    wire = await start(booker, store=store)
    tasks = [await wire.send(seat) for seat in ("1A", "2B")]
    await asyncio.gather(*(wire.cancel(tasks[0]["id"]) for _ in range(3)))
    await wire.cancel(tasks[1]["id"])
    assert {await heard.get() for _ in tasks} == {("1A", tasks[0]["id"]), ("2B", tasks[1]["id"])}


async def test_a_quick_reply_that_declines_costs_the_stream_no_event(start, store):
    fast = agent(lambda turn: "done")
    fast.quick_reply(lambda turn: None)
    sent = await (await start(fast, store=store)).stream("go")
    assert [state_of(e) for e in (sent.first, *await sent.rest())] == [
        "submitted",
        "working",
        "",
        "completed",
    ]


async def test_a_repeat_joins_a_blocking_send_that_a_quick_reply_declined(start):
    began, release = asyncio.Event(), asyncio.Event()

    @agent
    async def slow(turn):
        began.set()
        await release.wait()

    slow.quick_reply(lambda turn: None)
    wire = await start(slow)
    first = asyncio.create_task(wire.send("go", messageId="same"))
    await began.wait()
    repeat = await wire.submit("go", messageId="same")
    release.set()
    assert (await first)["id"] == repeat["id"] and state_of(repeat) != "completed"


async def test_hanging_up_during_a_quick_reply_cancels_nothing(start):
    asked, decide, ran = asyncio.Event(), asyncio.Event(), asyncio.Queue()

    @agent
    async def desk(turn):
        ran.put_nowait(turn.message.task_id)

    @desk.quick_reply
    async def ponder(turn):
        asked.set()
        await decide.wait()

    wire = await start(desk)
    sending = asyncio.create_task(wire.send("go", messageId="m"))
    await asked.wait()
    sending.cancel()
    await wire.list()  # a round trip, by which time the server knows
    decide.set()
    assert await ran.get() == (await wire.send("go", messageId="m"))["id"]
    assert ran.empty()


async def test_on_cancel_hears_of_an_answer_that_never_ran(serve, dial):
    heard = asyncio.Queue()

    @agent
    async def booker(turn):
        turn.state["hold"] = turn.text
        if turn.text == "block":
            await asyncio.Future()
        raise InputRequired("Confirm?")

    booker.on_cancel(lambda turn: loop.call_soon_threadsafe(heard.put_nowait, turn.state["hold"]))
    loop, wire = asyncio.get_running_loop(), await dial(await serve(booker, max_running=1))
    task = await wire.send("1A")
    await wire.submit("block")
    await wire.submit("yes", taskId=task["id"])
    await wire.cancel(task["id"])
    assert await heard.get() == "1A"


async def test_a_cancel_that_escapes_a_quick_reply_fails_a_task(start):
    desk = agent(lambda turn: None)

    @desk.quick_reply
    async def careless(turn):
        raise asyncio.CancelledError

    assert state_of(await (await start(desk)).send("go")) == "failed"


async def test_what_a_beginner_plainly_meant(run):
    def returning(turn):
        yield "first "
        return "last"

    def own_loop(turn):
        return asyncio.run(turn_helper(turn))

    async def turn_helper(turn):
        await turn.artifact("from a loop")

    assert output_of(await run(returning)) == "first last"
    assert output_of(await run(own_loop)) == "from a loop"
    assert words_of(await run(lambda turn: InputRequired("which?"))) == "which?"
    assert words_of(await run(lambda turn: Failed(OSError("no disk")))) == "no disk"

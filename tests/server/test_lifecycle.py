"""The life of a task, on every binding and store."""

import asyncio

import pytest

from a2awire_server import AuthRequired, Completed, Failed, InputRequired, Rejected, agent
from tests.support.wire import chunks_of, output_of, refusal, state_of, words_of


@pytest.fixture
def start(start, store):
    return lambda function, **settings: start(function, store=store, **settings)


@agent
async def order(turn):
    turn.state.setdefault("said", []).append(turn.text)
    await turn.progress("thinking")
    if len(turn.state["said"]) < 3:
        raise InputRequired(f"question {len(turn.state['said'])}")
    await turn.artifact(" ".join(turn.state["said"]))
    raise Completed("enjoy")


def spoken(task):
    return [said["parts"][0]["text"] for said in task.get("history", [])]


@pytest.mark.parametrize("script", ["nothing keep clear nothing", "nothing emit nothing emit"])
async def test_each_turn_finds_what_the_last_one_left_however_little(start, script):
    async def forgetful(turn):
        found = list(turn.state)
        if turn.text == "emit":
            await turn.artifact("one more")
        turn.state = {"keep": {"kept": 1}, "clear": {}}.get(turn.text, turn.state)
        raise InputRequired(f"found {found}")

    wire, task, before = await start(agent(forgetful)), {}, None
    for word in script.split():
        task = await wire.send(word, taskId=task.get("id", ""))
        assert words_of(task) == f"found {['kept'] if before == 'keep' else []}"
        before = word
    assert len(task.get("artifacts", [])) == script.count("emit")


async def test_a_conversation_keeps_its_state_context_and_history(start):
    wire = await start(order)
    task = await wire.send("a", contextId="mine")
    assert (state_of(task), words_of(task)) == ("input-required", "question 1")

    wrong = await refusal(wire.send("b", taskId=task["id"], contextId="other"))
    assert (wrong.reason, wrong.fields) == ("INVALID_PARAMS", ["message.contextId"])

    await wire.send("b", taskId=task["id"])
    done = await wire.send("c", taskId=task["id"], contextId="mine")
    assert (state_of(done), output_of(done)) == ("completed", "a b c")
    assert spoken(done) == ["a", "question 1", "b", "question 2", "c", "enjoy"]
    assert {(m["taskId"], m["contextId"]) for m in done["history"]} == {(task["id"], "mine")}
    assert "said" not in str(done)
    assert await wire.get(task["id"]) == done
    assert spoken(await wire.get(task["id"], historyLength=2)) == ["c", "enjoy"]
    assert "history" not in await wire.get(task["id"], historyLength=0)

    for call in (wire.send("d", taskId=task["id"]), wire.subscribe(task["id"])):
        assert (await refusal(call)).reason == "UNSUPPORTED_OPERATION"
    for call in (wire.send("d", taskId="never"), wire.subscribe("never"), wire.cancel("never")):
        assert (await refusal(call)).reason == "TASK_NOT_FOUND"
    assert (await refusal(wire.cancel(task["id"]))).reason == "TASK_NOT_CANCELABLE"
    assert await wire.get(task["id"]) == done


async def test_a_send_stream_ends_at_a_pause_and_a_subscription_does_not(start):
    wire = await start(order)
    sent = await wire.stream("a")
    assert state_of(sent.first) == "submitted"
    assert [state_of(e) for e in await sent.rest()] == ["working", "working", "input-required"]

    readers = [await wire.subscribe(sent.task_id) for _ in range(3)]
    answer = await wire.stream("b", taskId=sent.task_id, configuration={"historyLength": 1})
    assert (state_of(answer.first), spoken(answer.first["task"])) == ("working", ["b"])
    assert state_of((await answer.rest())[-1]) == "input-required"
    await wire.send("c", taskId=sent.task_id)

    first, *others = [await reader.rest() for reader in readers]
    assert others == [first, first]
    assert [state_of(e) for e in first] == [
        *("working", "working", "input-required", "working", "working", "", "completed")
    ]


async def test_a_running_task_takes_no_message_and_outlives_its_stream(start):
    go = asyncio.Event()

    @agent
    async def slow(turn):
        yield "one"
        await go.wait()
        yield "two"

    wire = await start(slow)
    sent = await wire.stream("go")
    assert chunks_of([await sent.next(), await sent.next()]) == ["one"]
    await sent.hang_up()

    refused = await refusal(wire.send("more", taskId=sent.task_id))
    assert refused.reason == "UNSUPPORTED_OPERATION" and "still running" in refused.message

    again = await wire.subscribe(sent.task_id)
    assert output_of(again.first["task"]) == "one"
    go.set()
    chunk, end = await again.rest()
    assert chunk["artifactUpdate"]["append"] and state_of(end) == "completed"
    task = await wire.get(sent.task_id)
    assert (len(task["artifacts"]), output_of(task), spoken(task)) == (1, "onetwo", ["go"])


async def test_cancel_stops_a_running_function_and_a_paused_task(start):
    running, stopped = asyncio.Event(), asyncio.Event()

    @agent
    async def writer(turn):
        if turn.text == "ask":
            raise InputRequired("?")
        running.set()
        try:
            await asyncio.Future()
        finally:
            stopped.set()

    wire = await start(writer)
    tasks = [await wire.submit("work"), await wire.send("ask")]
    await running.wait()
    for task in tasks:
        reader = await wire.subscribe(task["id"])
        canceled = await wire.cancel(task["id"])
        assert state_of(canceled) == state_of((await reader.rest())[-1]) == "canceled"
        assert await wire.cancel(task["id"]) == canceled == await wire.get(task["id"])
    await stopped.wait()


async def test_out_of_band_authorization_keeps_the_stream_open(start):
    granted = []

    @agent
    async def guarded(turn):
        if not granted:
            raise AuthRequired("Sign in", out_of_band=turn.text == "outside")
        return f"welcome {turn.text}"

    wire = await start(guarded)
    in_band = await wire.stream("inside")
    assert state_of((await in_band.rest())[-1]) == "auth-required"
    assert state_of(await wire.send("outside")) == "auth-required"

    sent = await wire.stream("outside")
    await sent.until("auth-required")
    granted.append(True)
    await wire.server.resume(sent.task_id)
    rest = await sent.rest()
    assert (chunks_of(rest), state_of(rest[-1])) == (["welcome outside"], "completed")
    assert output_of(await wire.send("again", taskId=in_band.task_id)) == "welcome again"


async def test_rejection_failure_and_crash(start, caplog):
    @agent
    async def moody(turn):
        raise {
            "reject": Rejected("not mine"),
            "fail": Failed("no stock"),
            "crash": RuntimeError("password=hunter2"),
            "exit": SystemExit("hunter2"),
            "self-cancel": asyncio.CancelledError("hunter2"),
        }[turn.text]

    wire = await start(moody)
    rejected, failed = await wire.send("reject"), await wire.send("fail")
    assert (state_of(rejected), words_of(rejected)) == ("rejected", "not mine")
    assert (state_of(failed), words_of(failed)) == ("failed", "no stock")
    for text in ("crash", "exit", "self-cancel"):
        task = await wire.send(text)
        assert state_of(task) == "failed" and "hunter2" not in str(task)
        assert words_of(task).split()[-1] in caplog.text
    events = await (await wire.stream("crash")).rest()
    assert state_of(events[-1]) == "failed" and "hunter2" not in str(events)
    assert "password=hunter2" in caplog.text


async def test_artifacts_are_appended_to_and_replaced(start):
    @agent
    async def builder(turn):
        log = await turn.artifact("a", name="log", metadata={"x": 1, "y": 1})
        await turn.artifact("draft", id="answer")
        await turn.artifact("b", id=log, append=True, last=True, metadata={"y": 2})
        await turn.artifact("final", id="answer")
        await turn.artifact("fresh", id="unknown", append=True)

    wire = await start(builder)
    log, answer, unknown = (await wire.get((await wire.send("go"))["id"]))["artifacts"]
    assert (log["name"], log["metadata"]) == ("log", {"x": 1, "y": 2})
    assert log["parts"] == [{"text": "ab"}]
    assert answer == {"artifactId": "answer", "parts": [{"text": "final"}]}
    assert unknown == {"artifactId": "unknown", "parts": [{"text": "fresh"}]}


async def test_quick_reply_answers_without_a_task(start):
    calls = []

    @agent
    async def desk(turn):
        return "worked"

    @desk.quick_reply
    async def greet(turn):
        calls.append(turn.text)
        if turn.text == "crash":
            raise RuntimeError
        return "hello" if turn.text == "hi" else None

    wire = await start(desk)
    reply = await wire.send("hi", messageId="same", contextId="c")
    assert (reply["parts"], reply["role"], reply["contextId"]) == (
        [{"text": "hello"}],
        "ROLE_AGENT",
        "c",
    )
    assert "taskId" not in reply
    assert await wire.send("hi", messageId="same", contextId="c") == reply
    streamed = await wire.stream("hi")
    assert "message" in streamed.first and await streamed.rest() == []
    assert (await wire.list())["totalSize"] == 0

    tasks = await asyncio.gather(*(wire.send("job", messageId="one") for _ in range(4)))
    assert {(task["id"], output_of(task)) for task in tasks} == {(tasks[0]["id"], "worked")}
    assert state_of(await wire.send("crash")) == "failed"
    assert calls == ["hi", "hi", "job", "crash"]


async def test_repeated_sends_run_once(start):
    runs = []

    @agent
    async def counted(turn):
        runs.append(turn.text)
        raise InputRequired("more?")

    wire = await start(counted)
    racing = await asyncio.gather(*(wire.send("a", messageId="m") for _ in range(8)))
    [task_id] = {task["id"] for task in racing}
    assert (await wire.stream("a", messageId="m")).task_id == task_id
    assert (await wire.send("other", messageId="m"))["id"] != task_id

    answers = [wire.send("b", messageId="n", taskId=task_id) for _ in range(8)]
    assert {state_of(task) for task in await asyncio.gather(*answers)} == {"input-required"}
    await wire.cancel(task_id)
    assert state_of(await wire.send("b", messageId="n", taskId=task_id)) == "canceled"
    assert runs == ["a", "other", "b"]


async def test_listing_filters_and_pages(start):
    @agent
    async def sorter(turn):
        if turn.text == "ask":
            raise InputRequired("?")
        return [
            [said.parts[0].text for said in task.history] for task in await turn.earlier_tasks()
        ]

    wire = await start(sorter)
    texts = ["ask", "t1", "t2", "ask", "t4", "t5", "t6"]
    tasks = [await wire.send(text, contextId=f"c{n % 2}") for n, text in enumerate(texts)]
    assert tasks[4]["artifacts"][0]["parts"][0]["data"] == [["ask", "?"], ["t2"]]
    tasks.append(await wire.send("answer", taskId=tasks.pop(0)["id"]))
    ids = [task["id"] for task in reversed(tasks)]

    async def listed(**filters):
        found, token = [], ""
        while True:
            page = await wire.list(pageSize=2, pageToken=token, **filters)
            found += [task["id"] for task in page["tasks"]]
            assert not any("artifacts" in task for task in page["tasks"])
            if not (token := page["nextPageToken"]):
                assert page["totalSize"] == len(found)
                return found

    assert await listed() == ids
    assert await listed(status="TASK_STATE_INPUT_REQUIRED") == [tasks[2]["id"]]
    assert await listed(contextId="c1") == [tasks[n]["id"] for n in (4, 2, 0)]
    assert await listed(contextId="c1", status="TASK_STATE_COMPLETED") == [
        tasks[4]["id"],
        tasks[0]["id"],
    ]
    assert await listed(contextId="none") == []
    since = tasks[3]["status"]["timestamp"]
    later = [t["id"] for t in reversed(tasks) if t["status"]["timestamp"][:-1] >= since[:-1]]
    assert await listed(statusTimestampAfter=since) == later
    whole = await wire.list(includeArtifacts=True)
    assert (whole["tasks"], whole["pageSize"]) == (tasks[::-1], 50)
    assert "history" not in (await wire.list(historyLength=0))["tasks"][0]

import asyncio

from langchain_core.language_models import FakeListChatModel

from a2awire_protocol import lifecycle
from a2awire_server import testing


async def test_an_interrupt_is_a_question_and_the_answer_resumes_the_graph(example, call):
    module = example("langgraph_agent")
    module.model = FakeListChatModel(responses=["A long draft", "Short"])
    remote = await call(module.drafter)
    first = await remote.send("Write a note")
    assert first.state == lifecycle.INPUT_REQUIRED
    assert first.question.startswith("A long draft")
    assert (await remote.send("Shorter", task_id=first.task.id)).question.startswith("Short\n")
    assert (await remote.send("Yes.", task_id=first.task.id)).text == "Short"


async def test_paused_tasks_outlast_a_restart_and_stay_apart(example):
    notes = [f"Note {number}" for number in range(8)]
    async with testing.serve(example("langgraph_agent").drafter, store="sqlite:tasks.db") as remote:
        paused = await asyncio.gather(*map(remote.send, notes))
    async with testing.serve(example("langgraph_agent").drafter, store="sqlite:tasks.db") as remote:
        done = await asyncio.gather(*(remote.send("yes", task_id=each.task.id) for each in paused))
    assert [result.text for result in done] == notes


async def test_an_empty_answer_accepts_nothing(example, call):
    remote = await call(example("langgraph_agent").drafter)
    first = await remote.send("Write a note")
    assert (await remote.send("", task_id=first.task.id)).state == lifecycle.INPUT_REQUIRED

"""A LangGraph graph that drafts a text and waits for approval. Its interrupt pauses the task.

    pip install langgraph langgraph-checkpoint-sqlite
    a2awire serve langgraph_agent.py
    a2awire chat -a localhost:8000

A paused task outlasts a restart, so the graph's checkpoint is kept on disk too. For several
replicas, use langgraph-checkpoint-postgres in its place.
"""

import asyncio
from pathlib import Path
from typing import Literal

from langchain_core.language_models import BaseChatModel, ParrotFakeChatModel
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, interrupt

from a2awire_server import InputRequired, Turn, agent

CHECKPOINTS = Path(".a2awire/drafter-checkpoints.db")
setting_up = asyncio.Lock()  # SQLite can refuse two connections that both set up a new file

# This one works offline, and only repeats. Any LangChain chat model can take its place.
model: BaseChatModel = ParrotFakeChatModel()


async def draft(state: MessagesState) -> MessagesState:
    reply = await model.ainvoke(state["messages"])
    return {"messages": [AIMessage(reply.text)]}


def review(state: MessagesState) -> Command[Literal["draft", "__end__"]]:
    answer = interrupt(
        f"{state['messages'][-1].text}\n\nSay yes to accept this, or what to change."
    )
    if answer.strip(" .!\n").casefold() == "yes":
        return Command(goto="__end__")
    return Command(goto="draft", update={"messages": [HumanMessage(answer)]})


workflow = StateGraph(MessagesState).add_sequence([draft, review]).add_edge(START, "draft")


@agent(input_modes=["text/plain"], output_modes=["text/plain"])
async def drafter(turn: Turn) -> str:
    """Drafts a text, and revises it until you accept it."""
    # One thread for each task. The server makes task ids, so no caller can name another's thread.
    thread = turn.message.task_id
    config: RunnableConfig = {"configurable": {"thread_id": thread}}
    CHECKPOINTS.parent.mkdir(exist_ok=True)
    async with AsyncSqliteSaver.from_conn_string(str(CHECKPOINTS)) as checkpointer:
        async with setting_up:
            await checkpointer.setup()
        graph = workflow.compile(checkpointer)
        if turn.state.get("interrupted"):
            result = await graph.ainvoke(Command(resume=turn.text), config, version="v2")
        else:
            start = MessagesState(messages=[HumanMessage(turn.text)])
            result = await graph.ainvoke(start, config, version="v2")
        if result.interrupts:
            turn.state["interrupted"] = True
            raise InputRequired(result.interrupts[0].value)
        await checkpointer.adelete_thread(thread)
    return str(result.value["messages"][-1].text)

"""Reads the cards of other agents, and hands each request to the one whose skills fit it.

    a2awire serve text_stats.py kubernetes_agent.py --port 8001 --grpc-port 50052
    AGENTS="localhost:8001/text-stats localhost:8001/kubernetes" a2awire serve orchestrator.py
    a2awire chat -a localhost:8000

Progress, artifacts and questions come back from the delegate. Answers and cancellation go to it.
"""

import asyncio
import os
import re
from contextlib import aclosing, suppress

from a2awire_client import Remote, connect, fetch_card
from a2awire_protocol import A2AError, AgentCard, Task, lifecycle
from a2awire_server import AuthRequired, Completed, Failed, InputRequired, Rejected, Turn, agent

AGENTS = os.environ.get("AGENTS", "").split()
ENDINGS = {
    lifecycle.COMPLETED: Completed,
    lifecycle.INPUT_REQUIRED: InputRequired,
    lifecycle.AUTH_REQUIRED: AuthRequired,
    lifecycle.REJECTED: Rejected,
}


@agent(input_modes=["*/*"], output_modes=["*/*"])
async def orchestrator(turn: Turn) -> None:
    """Passes your request on to an agent that has the skill for it."""
    if "url" not in turn.state:
        turn.state["url"] = choose(turn.text, await discover())
    try:
        async with connect(turn.state["url"]) as remote:
            await relay(turn, remote)
    except A2AError as error:
        raise Failed(f"The delegate could not do it: {error}") from None


async def discover() -> dict[str, AgentCard]:
    """The cards of the agents that are up. The client caches each for as long as it allows."""
    found = await asyncio.gather(*map(fetch_card, AGENTS), return_exceptions=True)
    pairs = zip(AGENTS, found, strict=True)
    return {url: each.card for url, each in pairs if not isinstance(each, BaseException)}


def choose(request: str, cards: dict[str, AgentCard]) -> str:
    """By the tags of their skills. This is where a model could choose instead."""
    if not cards:
        raise Failed("None of the agents in AGENTS can be reached.")
    words = set(re.findall(r"[\w-]+", request.casefold()))
    tags = {
        url: {tag.casefold() for skill in card.skills for tag in skill.tags}
        for url, card in cards.items()
    }
    best = max(tags, key=lambda url: len(tags[url] & words))
    if not tags[best] & words:
        topics = ", ".join(sorted(set().union(*tags.values())))
        raise InputRequired(f"No agent fits that. Ask again, with one of these words: {topics}.")
    return best


async def relay(turn: Turn, remote: Remote) -> None:
    task_id = turn.state.get("task_id")  # set if this message answers the delegate's question
    sending = asyncio.create_task(remote.send(*turn.message.parts, task_id=task_id, wait=False))
    try:
        # Shielded, so that even the earliest cancel learns which task it has to stop.
        sent = await asyncio.shield(sending)
        if sent.message:
            await turn.artifact(*sent.message.parts)
        if sent.task is None:
            return
        turn.state["task_id"] = sent.task.id
        await turn.progress(f"Asking {remote.card.name}")
        task = await mirror(turn, remote, sent.task.id)
    except asyncio.CancelledError:
        with suppress(A2AError):
            if started := (await sending).task:
                await remote.cancel(started.id)
        raise
    state = task.status.state
    words = [] if state in ENDINGS else [f"{remote.card.name}: {lifecycle.state_name(state)}"]
    raise ENDINGS.get(state, Failed)(*words, *task.status.message.parts)


async def mirror(turn: Turn, remote: Remote, task_id: str) -> Task:
    """Copies a task's progress and artifacts until it ends or pauses."""
    async with aclosing(remote.subscribe(task_id)) as updates:
        async for update in updates:
            chunk = update.event.artifact_update
            # A snapshot's artifacts replace those of the same id, so none is doubled.
            for each in update.event.task.artifacts or [chunk.artifact]:
                if each.parts:
                    await turn.artifact(
                        *each.parts,
                        id=each.artifact_id,
                        name=each.name,
                        append=chunk.append,
                        last=chunk.last_chunk,
                    )
            if update.state not in lifecycle.RUNNING:
                break
            if update.note:
                await turn.progress(update.note)
    assert update.task
    return update.task


@orchestrator.on_cancel
async def cancel_delegate(turn: Turn) -> None:
    """A paused task has no running function that could see the cancel."""
    if "task_id" in turn.state:
        async with connect(turn.state["url"]) as remote:
            await remote.cancel(turn.state["task_id"])

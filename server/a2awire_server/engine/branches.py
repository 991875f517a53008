"""The asyncio tasks that an agent's function starts, as with `gather` or a TaskGroup."""

import asyncio
from collections.abc import Collection, Coroutine
from contextvars import ContextVar
from functools import partial
from typing import Any

from a2awire_server.engine.output import current_step
from a2awire_server.runtime.logs import current_task_id

Branches = set["asyncio.Task[Any]"]

# Where new tasks are noted. It is set only for a function that could be put away.
current_branches: ContextVar[Branches | None] = ContextVar("a2awire_branches", default=None)

# The coroutines in which one task waits for others: `asyncio.wait` and `wait_for`, the exit of a
# task group, and the wait for a plain `def` whose thread is blocked on the turn.
_JOINS = frozenset({"_wait", "wait_for", "__aexit__", "_aexit", "in_thread"})


def _make_task(inner: Any, loop: Any, work: Any, /, **options: Any) -> Any:
    """Makes a task as the loop did before, but looks after one that an agent starts."""
    if not current_task_id.get():
        return inner(loop, work, **options) if inner else asyncio.Task(work, loop=loop, **options)
    guarded = _without_exit(work)
    task = inner(loop, guarded, **options) if inner else asyncio.Task(guarded, loop=loop, **options)
    task.add_done_callback(lambda _: work.close())  # in case it was canceled before its start
    # Tasks that a step leaves behind, such as those of a connection pool, are not branches.
    if (branches := current_branches.get()) is not None and not current_step.get():
        branches.add(task)
        task.add_done_callback(branches.discard)
    return task


def watch_branches() -> None:
    loop = asyncio.get_running_loop()
    if getattr(factory := loop.get_task_factory(), "func", None) is not _make_task:
        loop.set_task_factory(partial(_make_task, factory))


async def _without_exit(work: Coroutine[Any, Any, Any]) -> Any:
    """asyncio stops its whole loop for a SystemExit in any task, as when a tool uses argparse."""
    try:
        return await work
    except SystemExit as error:
        raise RuntimeError(f"the agent called sys.exit({error.code!r})") from error


def are_all_blocked(tasks: Branches, waiting: Collection["asyncio.Task[Any] | None"]) -> bool:
    """Whether each task is in a wait of the turn, or waits only for other tasks.

    Putting a function away cancels it until its wait ends. If a branch were still at work, perhaps
    on the very thing that ends the wait, the task would be stuck. So a doubt counts as work.
    """
    return all(task in waiting or _is_joining(task) for task in tasks)


def _is_joining(task: "asyncio.Task[Any]") -> bool:
    # asyncio has no public way to ask what a task waits for.
    awaited = getattr(task, "_fut_waiter", None)
    if awaited is None or awaited.done():
        return False
    if isinstance(awaited, asyncio.Task) or type(awaited).__name__ == "_GatheringFuture":
        return True
    innermost: Any = task.get_coro()
    while hasattr(getattr(innermost, "cr_await", None), "cr_code"):
        innermost = innermost.cr_await
    return hasattr(innermost, "cr_code") and innermost.cr_code.co_name in _JOINS

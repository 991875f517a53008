"""Reads stored tasks without making them live."""

import asyncio
import logging
from collections.abc import AsyncGenerator, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from a2awire_protocol import StreamResponse, Task, TaskFold
from a2awire_server.engine.errors import Damaged
from a2awire_server.engine.records import decode
from a2awire_server.limits.weights import LIGHT, weigh
from a2awire_server.settings import MIB
from a2awire_server.stores.base import Store
from a2awire_server.stores.model import MESSAGE_TAG, ListedTask, LogRange, Owner, Query, is_private

log = logging.getLogger("a2awire.engine")

SMALL_RECORD_BYTES = 1024
RECORDS_PER_JOIN = 10_000  # since joining all the chunks of a long stream at once would be slow
_RECORDS_PER_SLICE, _BYTES_PER_SLICE = 1000, 128 << 10
_BYTES_PER_READ = 16 * MIB
_CONTEXT_PAGE = 500


def report_damage(task_id: str, error: Exception) -> Damaged:
    log.error(
        "task %s is damaged, or is from a later release, and is set aside: %s: %s",
        *(task_id, type(error).__name__, error),
    )
    return Damaged.task(task_id)


def in_slices(records: list[bytes]) -> Iterator[list[bytes]]:
    """Pieces of a log, between which other work should run."""
    start = size = 0
    for end, stored in enumerate(records, 1):
        size += len(stored)
        if size > _BYTES_PER_SLICE or end - start == _RECORDS_PER_SLICE or end == len(records):
            yield records[start:end]
            start, size = end, 0


def spread_of(stored: bytes, parsed: object) -> int:
    """What a record weighs beyond its length. An agent's small ones are not worth weighing."""
    if len(stored) > SMALL_RECORD_BYTES or stored[0] == MESSAGE_TAG:
        return weigh(parsed, stored) - len(stored) if isinstance(parsed, StreamResponse) else 0
    return 0


async def records_in(
    records: list[bytes], private: bool = True
) -> AsyncGenerator[tuple[int, Any], None]:
    """Each with its place from 1. A long log lets other work run, and a damaged one raises."""
    number = 0
    for piece in in_slices(records):
        if number:
            await asyncio.sleep(0)
        for stored in piece:
            number += 1
            if private or not is_private(stored):
                yield number, decode(stored)


def events_in(records: list[bytes]) -> AsyncGenerator[tuple[int, StreamResponse], None]:
    return records_in(records, private=False)


async def fold_events(records: list[bytes]) -> tuple[TaskFold, int]:
    """Also gives the task's weight."""
    fold, weight = TaskFold(), sum(map(len, records))
    async for number, event in events_in(records):
        fold.apply(event)
        weight += spread_of(records[number - 1], event)
        if not number % RECORDS_PER_JOIN:
            fold.join_chunks()
    fold.join_chunks(wholly=True)
    return fold, weight


class Stored(NamedTuple):
    """A task that has been read."""

    task: Task
    weight: int


async def _task_from(task_id: str, records: list[bytes]) -> Stored:
    try:
        fold, weight = await fold_events(records)
        if fold.task.id != task_id:
            raise ValueError("its first record is not the task")
    except Exception as error:
        raise report_damage(task_id, error) from None
    return Stored(fold.task, weight)


async def read_task(store: Store, owner: Owner, task_id: str) -> Stored | None:
    [found] = await store.read([LogRange(owner, task_id)], private=False)
    return await _task_from(task_id, found.records) if found else None


async def read_logs(
    store: Store, owner: Owner, listed: list[ListedTask], artifacts: bool
) -> AsyncGenerator[tuple[ListedTask, list[bytes]], None]:
    """In order, with only a few large ones in memory at a time."""
    start = size = 0
    for end, task in enumerate(listed, 1):
        size += task.size
        if size >= _BYTES_PER_READ or end == len(listed):
            group, start, size = listed[start:end], end, 0
            ranges = [LogRange(owner, each.task_id) for each in group]
            logs = await store.read(ranges, artifacts, private=False)
            for each, found in zip(group, logs, strict=True):
                if found:  # or it was deleted a moment ago
                    yield each, found.records


async def read_tasks(
    store: Store, owner: Owner, listed: list[ListedTask], artifacts: bool
) -> AsyncGenerator[tuple[ListedTask, Stored], None]:
    """Yields the tasks in order, but for damaged ones."""
    async for each, records in read_logs(store, owner, listed, artifacts):
        with suppress(Damaged):
            yield each, await _task_from(each.task_id, records)
        if each.size > LIGHT:
            await asyncio.sleep(0)


async def others_in_context(
    store: Store, owner: Owner, context_id: str, own_id: str, limit: int | None
) -> list[ListedTask]:
    """The newest `limit` of them, oldest first."""
    listed: list[ListedTask] = []
    query = Query(_CONTEXT_PAGE, context_id)
    while limit is None or len(listed) < limit:
        page, _ = await store.page(owner, query)
        listed += [each for each in page if each.task_id != own_id]
        if len(page) < query.limit:
            break
        query = query._replace(before=page[-1][:2])
    return listed[:limit][::-1]

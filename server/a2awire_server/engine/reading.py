"""Reads stored tasks without making them live."""

import asyncio
import logging
from collections.abc import AsyncGenerator, Iterable, Iterator
from typing import Any

from a2awire_protocol import StreamResponse, Task, TaskFold
from a2awire_server.engine.errors import Damaged, not_found
from a2awire_server.engine.plain_events import NEW_TASK
from a2awire_server.engine.records import decode
from a2awire_server.limits.weights import LIGHT, weigh
from a2awire_server.settings import MIB
from a2awire_server.stores.base import Store
from a2awire_server.stores.model import (
    EVENT_TAGS,
    MESSAGE_TAG,
    ListedTask,
    LogRange,
    Owner,
    Query,
    is_private,
)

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


def in_slices(records: list[bytes]) -> Iterable[list[bytes]]:
    """Pieces of a log, between which other work should run."""
    is_short = len(records) <= _RECORDS_PER_SLICE and sum(map(len, records)) <= _BYTES_PER_SLICE
    return [records] if is_short else _slices_of(records)


def _slices_of(records: list[bytes]) -> Iterator[list[bytes]]:
    start = size = 0
    for end, stored in enumerate(records, 1):
        size += len(stored)
        if size > _BYTES_PER_SLICE or end - start == _RECORDS_PER_SLICE or end == len(records):
            yield records[start:end]
            start, size = end, 0


def spread_of(stored: bytes, parsed: object) -> int:
    """What a record weighs beyond its length. An agent's small ones are not worth weighing."""
    if len(stored) > SMALL_RECORD_BYTES or stored[0] == MESSAGE_TAG:
        event = StreamResponse.FromString(stored) if parsed is NEW_TASK else parsed
        return weigh(event, stored) - len(stored) if isinstance(event, StreamResponse) else 0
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
    """Also gives the task's weight. It does without `events_in`, which would slow down a page."""
    fold, weight, unjoined = TaskFold(), 0, 0
    for piece in in_slices(records):
        if weight:
            await asyncio.sleep(0)
        for stored in piece:
            if stored[0] in EVENT_TAGS:
                event = StreamResponse.FromString(stored)
                weight += len(stored) + spread_of(stored, event)
                fold.apply(event, may_keep=True)
            else:
                decode(stored)  # which raises unless it is a private record
                weight += len(stored)
        if (unjoined := unjoined + len(piece)) >= RECORDS_PER_JOIN:
            fold.join_chunks()
            unjoined = 0
    fold.join_chunks(wholly=True)
    return fold, weight


async def _task_from(task_id: str, records: list[bytes]) -> tuple[Task, int]:
    try:
        fold, weight = await fold_events(records)
        if (task := fold.task).id != task_id:
            raise ValueError("its first record is not the task")
    except Exception as error:
        raise report_damage(task_id, error) from None
    return task, weight


async def read_task(store: Store, owner: Owner, task_id: str) -> tuple[Task, int]:
    """With its weight."""
    [found] = await store.read([LogRange(owner, task_id)], private=False)
    if found is None:
        raise not_found(task_id)
    return await _task_from(task_id, found.records)


async def read_logs(
    store: Store, owner: Owner, listed: list[ListedTask], artifacts: bool
) -> AsyncGenerator[list[tuple[ListedTask, list[bytes]]], None]:
    """In order and in groups, so that only a few large ones are in memory at a time."""
    start = size = 0
    for end, task in enumerate(listed, 1):
        size += task.size
        if size >= _BYTES_PER_READ or end == len(listed):
            group, start, size = listed[start:end], end, 0
            ranges = [LogRange(owner, each.task_id) for each in group]
            logs = zip(group, await store.read(ranges, artifacts, private=False), strict=True)
            yield [(each, found.records) for each, found in logs if found]  # or it was just deleted


async def read_tasks(
    store: Store, owner: Owner, listed: list[ListedTask], artifacts: bool
) -> AsyncGenerator[tuple[ListedTask, Task, int], None]:
    """Yields the tasks in order, but for damaged ones, each with its weight."""
    async for group in read_logs(store, owner, listed, artifacts):
        for each, records in group:
            try:
                task, weight = await _task_from(each.task_id, records)
            except Damaged:
                continue
            yield each, task, weight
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

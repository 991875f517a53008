"""Brings a task in memory up to what a store has given of it."""

import asyncio

import orjson

from a2awire_server.engine import records
from a2awire_server.engine.checkpoint import Checkpoint
from a2awire_server.engine.live import LiveTask
from a2awire_server.engine.reading import in_slices
from a2awire_server.limits.weights import LIGHT
from a2awire_server.stores.model import Log


async def take_in(live: LiveTask, tail: Log) -> None:
    """`tail` follows what the task has. Whatever this raises means that the task is damaged."""
    if live.seq + len(tail.records) != tail.seq:
        raise ValueError("some of its records are missing")
    Checkpoint.load(tail.checkpoint, 0)
    live.agent, live.checkpoint = tail.agent, tail.checkpoint
    live.inbox += [{**orjson.loads(body), "item": number} for number, body in tail.inbox]
    # No one uses a task before it is first read, so that read can let other work run.
    for number, piece in enumerate([tail.records] if live.seq else in_slices(tail.records)):
        if number:
            await asyncio.sleep(0)
        live.absorb(piece, list(map(records.decode, piece)), sum(map(len, piece)))
        if live.has_ledger:
            _ = live.ledger  # which raises now for a record that it cannot fold
    if len(tail.records) == live.seq and live.size <= LIGHT:
        live.first_read = tail.records
    if live.fold.task.id != live.id:
        raise ValueError("its first record is not the task")

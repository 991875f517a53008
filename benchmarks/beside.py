"""This checkout beside another, such as the last release: has anything become dearer?"""

import asyncio
import contextlib
import functools
import itertools
import json
import os
import statistics
import subprocess
from pathlib import Path
from typing import NamedTuple

from a2awire_generated import a2a_pb2 as a2a
from benchmarks import report, streams
from benchmarks.calls import CHUNKS, WORK
from benchmarks.clients import BINDINGS
from benchmarks.growth import FEW, converse
from benchmarks.load import CONCURRENCY, METADATA, TURNS, alternate, apply_load, caller
from benchmarks.processes import STORES, python_of
from benchmarks.report import micros, millis, number

_TURNS_IN_A_TASK = 50
_READERS = 200  # few enough that the two versions can take short turns
_SENDER = Path(__file__).with_name("sender.py")
_LONGEST_LINE = 16 << 20  # of a sender's, which has the latency of each call


class Work(NamedTuple):
    """A row of calls. `prepare` is given a caller, and gives what is called again and again."""

    name: str
    store: str
    binding: str
    prepare: object
    units: int = 1  # in one call
    concurrency: int = 1
    stored_tasks: int = 0


def _calling(function, *arguments):
    async def prepare(calling):
        return functools.partial(function, calling, *arguments)

    return prepare


def _echo(calling, *text):
    return calling.echo(*text)


def _stream(calling):
    return calling.stream(CHUNKS)


async def _list(calling):
    page = await calling.stub.ListTasks(a2a.ListTasksRequest(), metadata=METADATA)
    assert page.total_size == FEW
    return page


async def _getting(calling):
    wanted = itertools.cycle([task.id for task in (await _list(calling)).tasks])

    async def get():
        request = a2a.GetTaskRequest(id=next(wanted))
        assert (await calling.stub.GetTask(request, metadata=METADATA)).artifacts

    return get


def _works():
    for store, binding, is_stream in WORK:
        if is_stream:
            yield Work("Chunk", store, binding, _calling(_stream), CHUNKS, CONCURRENCY // 4)
        else:
            yield Work("Echo task", store, binding, _calling(_echo), concurrency=CONCURRENCY)
    for store in STORES:
        yield Work("Lone echo task", store, "gRPC", _calling(_echo))
        yield Work("Turn", store, "gRPC", _calling(converse, _TURNS_IN_A_TASK), _TURNS_IN_A_TASK)
        for size in (1, 10):
            yield Work(f"Payload of {size} MB", store, "gRPC", _calling(_echo, "x" * size * 10**6))
        yield Work("Get", store, "gRPC", _getting, stored_tasks=FEW)
        yield Work("List", store, "gRPC", _calling(_list), stored_tasks=FEW)


async def _compare_calls(lab, options, work, checkouts):
    async with contextlib.AsyncExitStack() as stack:
        measures = {}
        for checkout in checkouts:
            store, filled = lab.new_store(work.store), str(work.stored_tasks)
            server = await stack.enter_async_context(
                lab.serve("ours", store, checkout, PREFILL=filled)
            )
            calling = await stack.enter_async_context(caller(server, work.binding))
            measures[checkout] = functools.partial(
                apply_load,
                await work.prepare(calling),
                server.cpu_seconds,
                options.seconds / TURNS,
                concurrency=work.concurrency,
            )
        return await _in_turns(measures, options, work.units)


async def _compare_readers(lab, options, binding, checkouts):
    async with contextlib.AsyncExitStack() as stack:
        measures = {}
        for checkout in checkouts:
            server = await stack.enter_async_context(lab.serve("ours", "memory", checkout))
            sender = await stack.enter_async_context(caller(server, "gRPC"))
            reader = await stack.enter_async_context(caller(server, binding))
            measures[checkout] = functools.partial(
                streams.fan_out, server, sender, reader, _READERS
            )
        return await _in_turns(measures, options, _READERS * streams.CHUNKS)


async def _compare_clients(lab, options, binding, checkouts):
    """Both call this checkout's server."""
    async with lab.serve("ours", "memory") as server, contextlib.AsyncExitStack() as stack:
        measures = {}
        for checkout in checkouts:
            sender = await asyncio.create_subprocess_exec(
                *(python_of(checkout), _SENDER, server.url, binding, str(options.seconds / TURNS)),
                cwd=checkout,
                env=os.environ | {"PYTHONPATH": "."},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                limit=_LONGEST_LINE,
            )
            stack.push_async_callback(sender.wait)
            stack.callback(sender.stdin.close)
            measures[checkout] = functools.partial(_take_turn, sender)
        return await _in_turns(measures, options)


async def _take_turn(sender):
    sender.stdin.write(b"\n")
    return json.loads(await sender.stdout.readline())


async def _in_turns(measures, options, units=1):
    here, there = (await alternate(measures, options.rounds, TURNS)).values()
    cpu = _cells(here.cpu / units, there.cpu / units, micros)
    return [*cpu, *_cells(here.p50, there.p50, millis)]


def _comparisons(lab):
    """Each is a label, a function and its subject."""
    for work in _works():
        if work.store in lab.stores:
            yield f"{work.name}, {work.binding}, {work.store}", _compare_calls, work
    for binding in ("gRPC", "HTTP+JSON"):
        yield f"Chunk for one of {_READERS} readers, {binding}, memory", _compare_readers, binding
    for name, binding in BINDINGS.items():
        yield f"The client's echo, {name}", _compare_clients, binding


async def _start(lab, checkout, store):
    """As in `stored-tasks`, on a store that a first start has made."""
    location = lab.new_store(store)
    for _ in range(2):
        async with lab.serve("ours", location, checkout) as server:
            seconds = server.startup_seconds
    return seconds * 1e3


async def _memory(lab, checkout, store):
    async with (
        lab.serve("ours", lab.new_store(store), checkout) as server,
        caller(server, "HTTP+JSON") as calling,
    ):
        await apply_load(calling.echo, server.cpu_seconds, calls=FEW)
        return server.memory_bytes() / 1e6


async def _idle_stream(lab, checkout, binding):
    return await streams.on_fresh_server(lab, streams.hold_idle, binding, "memory", checkout) / 1e3


async def _replica_delay(lab, checkout):
    return await streams.delay_between_replicas(lab, "ours", checkout) * 1e3


def _figures(lab):
    """Each needs a fresh server. It is a label, how often to take it, a function and arguments."""
    for store in lab.stores:
        yield f"Start, {store}, ms", 5, _start, store
        yield f"Memory after {FEW:,} tasks, {store}, MB", 1, _memory, store
    for binding in ("gRPC", "HTTP+JSON"):
        yield f"Idle stream, {binding}, KB", 1, _idle_stream, binding
    if "PostgreSQL" in lab.stores:
        yield "From one replica to another, ms", 3, _replica_delay


def _cells(here, there, written):
    return [f"{written(here)} / {written(there)}", f"{here / there - 1:+.0%}"]


async def beside(lab, options):
    if not options.beside:
        return
    checkouts = None, Path(options.beside).resolve()
    title, rows = f"This checkout / {checkouts[1].name}", []
    for label, compare, subject in _comparisons(lab):
        if options.only.lower() in label.lower():
            rows.append([label, *await compare(lab, options, subject, checkouts)])
    report.table(title, ["Work", "CPU, µs", "Change", "p50, ms", "Change"], rows)
    rows = []
    for label, times, measure, *arguments in _figures(lab):
        if options.only.lower() in label.lower():
            pairs = [[await measure(lab, c, *arguments) for c in checkouts] for _ in range(times)]
            medians = map(statistics.median, zip(*pairs, strict=True))
            rows.append([label, *_cells(*medians, number)])
    report.table(title, ["Figure", "Median", "Change"], rows)

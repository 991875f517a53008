"""One caller's calls, on an idle server and while another overloads it five times over."""

import asyncio
import contextlib
import multiprocessing
import re
import time
from types import SimpleNamespace

import uvloop

from benchmarks import report
from benchmarks.heavy import BINDINGS, Refused, heavy_caller, sending
from benchmarks.load import CONCURRENCY
from benchmarks.report import millis, times

HOG, OTHER = "h" * 32, "o" * 32
OVERLOAD = 5
_RUNNING, _QUEUED, _STREAMS = 10, 30, 40  # the limits, at the usual size
_SECONDS, _PAUSE_SECONDS = 4, 0.005
# gRPC takes calls in the order in which they came, so a faster onset would measure that queue.
_NEW_CALLERS_A_SECOND = 1000
_LONGEST_SECONDS = 120  # after which the hog stops by itself
_TASK_ID = re.compile(rb"[0-9a-f]{8}-[0-9a-f-]{27}")

# What the hog calls, and how many such calls the server has room for at the usual size.
LOADS = {
    "Tasks": ("SendMessage", "nap", _RUNNING + _QUEUED),
    "Streams": ("SendStreamingMessage", "wait", _STREAMS),
    "Echoes": ("SendMessage", "echo", CONCURRENCY),  # which keep the server's loop busy
}


async def _hog(address, binding, method, text, callers, under_way):
    async def keep_calling(number):
        await asyncio.sleep(number / _NEW_CALLERS_A_SECOND)
        while True:
            try:
                await call()
            except Refused:
                await asyncio.sleep(1)  # as the server's hint says

    async with heavy_caller(address, binding, HOG) as caller:
        call = caller.prepare(method, sending(text))
        calling = asyncio.gather(*map(keep_calling, range(callers)))
        await asyncio.sleep(1 + callers / _NEW_CALLERS_A_SECOND)
        under_way.set()
        await asyncio.wait_for(calling, _LONGEST_SECONDS)


def _run_hog(*arguments):
    uvloop.run(_hog(*arguments))


@contextlib.asynccontextmanager
async def _overloaded(server, *load):
    """The hog has a process of its own, or its calls would delay the other's in the caller."""
    context = multiprocessing.get_context("spawn")
    address = SimpleNamespace(url=server.url, grpc_address=server.grpc_address)
    under_way = context.Event()
    process = context.Process(target=_run_hog, args=(address, *load, under_way))
    process.start()
    try:
        assert await asyncio.to_thread(under_way.wait, 60)
        yield
        assert process.is_alive()
    finally:
        process.kill()
        process.join()


async def _p99(caller):
    """Of a send, a stream, a question and its answer, in turn. A refusal ends the benchmark."""
    latencies, ends = [], time.perf_counter() + _SECONDS

    async def timed(method, request):
        call = caller.prepare(method, request)
        await asyncio.sleep(_PAUSE_SECONDS)
        began = time.perf_counter()
        answer = await call()
        latencies.append(time.perf_counter() - began)
        return answer[0]

    while time.perf_counter() < ends:
        await timed("SendMessage", sending("echo"))
        await timed("SendStreamingMessage", sending("echo"))
        task_id = _TASK_ID.search(await timed("SendMessage", sending("ask")))[0].decode()
        await timed("SendMessage", sending("yes", taskId=task_id))
    return sorted(latencies)[int(len(latencies) * 0.99)]


async def fairness(lab, options):
    rows = []
    for label, (method, text, room) in LOADS.items():
        for scale in (1, 10) if options.only in label else ():
            row = [f"{label}: {OVERLOAD * room * scale:,} at once"]
            for binding in BINDINGS:
                limits = {
                    "A2AWIRE_API_KEYS": f"hog:{HOG},other:{OTHER}",
                    "A2AWIRE_MAX_RUNNING": str(_RUNNING * scale),
                    "A2AWIRE_MAX_QUEUED": str(_QUEUED * scale),
                    "A2AWIRE_MAX_STREAMS": str(_STREAMS * scale),
                }
                async with (
                    lab.serve("loaded", lab.new_store("SQLite"), **limits) as server,
                    heavy_caller(server, binding, OTHER) as caller,
                ):
                    await caller.call("SendMessage", **sending("to connect"))
                    idle = await _p99(caller)
                    async with _overloaded(server, binding, method, text, OVERLOAD * room * scale):
                        loaded = await _p99(caller)
                row.append(f"{millis(idle)} / {millis(loaded)} ({times(loaded / idle)})")
            rows.append(row)
    title = "Another caller's p99 in ms, on SQLite: idle / beside the hog"
    report.table(title, ["The hog's calls", *BINDINGS], rows)

"""What callers can make a server with default settings hold, and for how long hold its loop."""

import asyncio
import contextlib
import re
import resource
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

import aiohttp
from aiohttp import web

from benchmarks import report
from benchmarks.heavy import (
    BINDINGS,
    MOST_BYTES,
    MOST_VALUES,
    flood,
    heavy_caller,
    records,
    sending,
    start_task,
)
from benchmarks.report import megabytes, millis

CAP_BYTES = 2 * 10**9
_SECONDS = 3  # for one flood, after which whatever is unanswered stays so
_ANSWER = "make 10000000"


async def data_to_a_waiting_agent(server, caller):
    return caller.prepare("SendMessage", sending("wait", records(MOST_VALUES), wait=False))


async def largest_requests(server, caller):
    return caller.prepare("SendMessage", sending("wait", "x" * MOST_BYTES, wait=False))


async def unread_answers(server, caller):
    return partial(caller.prepare("SendMessage", sending(_ANSWER)), read=False)


async def unread_gets(server, caller):
    task = await start_task(server, _ANSWER)
    return partial(caller.prepare("GetTask", {"id": task["id"]}), read=False)


async def unread_subscriptions(server, caller):
    task = await start_task(server, "keep", "x" * 10**7)
    return partial(caller.prepare("SubscribeToTask", {"id": task["id"]}), read=False)


async def unfinished_headers(server, caller):
    address, head = urlsplit(server.url), b"GET /tasks HTTP/1.1\r\n" + b"ab:cd\r\n" * 9000

    async def send():
        _, writer = await asyncio.open_connection(address.hostname, address.port)
        caller.unread.append(writer)
        writer.write(head)

    return send


async def heavy_headers(server, caller):
    caller.add_header("x-filler", "x" * 60_000)
    return caller.prepare("SendMessage", sending("wait"))


_AT_ONCE = {largest_requests: 50}  # a gRPC caller has to hold each request that it is sending
FLOODS = {
    "messages of 50,000 values, to an agent that waits": (40, data_to_a_waiting_agent, BINDINGS),
    "requests of 16 MiB, to an agent that waits": (50, largest_requests, BINDINGS),
    "unread answers of 10 MB": (100, unread_answers, BINDINGS),
    "unread gets of 10 MB": (100, unread_gets, BINDINGS),
    "unread subscriptions to 10 MB": (100, unread_subscriptions, BINDINGS),
    "unfinished requests of 9,000 headers": (100, unfinished_headers, ["HTTP+JSON"]),
    "calls with 60 KB of headers": (1000, heavy_headers, ["gRPC"]),
}


async def memory_bound(lab, options):
    rows = []
    for label, (usual, load, bindings) in FLOODS.items():
        if options.only not in label:
            continue
        row = [f"{usual} / {10 * usual:,} {label}"]
        for binding in BINDINGS:
            peaks = await _peaks(lab, load, binding, usual) if binding in bindings else []
            row.append(" / ".join(map(megabytes, peaks)))
        rows.append(row)
    title = f"Peak server memory in MB, on SQLite, under a cap of {megabytes(CAP_BYTES)}"
    report.table(title, ["One caller's", *BINDINGS], rows)


async def _peaks(lab, load, binding, usual):
    """The second flood comes on top of the first."""
    peaks, calls = [], []
    async with (
        lab.serve("loaded", lab.new_store("SQLite")) as server,
        heavy_caller(server, binding) as caller,
    ):
        resource.prlimit(server.process.pid, resource.RLIMIT_DATA, (CAP_BYTES, CAP_BYTES))
        call = await load(server, caller)
        for count in (usual, 9 * usual):
            calls += await flood(call, count, _AT_ONCE.get(load, count), _SECONDS)
            await _check_health(server)
            status = Path(f"/proc/{server.process.pid}/status").read_text()
            peaks.append(int(re.search(r"VmHWM:\s*(\d+)", status)[1]) * 1024)
        for unanswered in calls:
            unanswered.cancel()
        await asyncio.wait(calls)
    return peaks


async def _check_health(server):
    async with aiohttp.request("GET", f"{server.url}/readyz", raise_for_status=True):
        pass


def _contents(share):
    """Each is what one message carries, and how many of them a task has room for."""
    return {
        "text": ("x" * int(MOST_BYTES * share), 3),
        "data": (records(int(MOST_VALUES * share)), 5),
    }


async def stalls(lab, options):
    """The second size is the most that the limits allow."""
    cells = {}
    async with _webhook() as (url, delivered):
        for share in (0.1, 1):
            allowed = {"A2AWIRE_WEBHOOK_ALLOW": "127.0.0.1"}
            async with lab.serve("loaded", lab.new_store("SQLite"), **allowed) as server:

                async def measure(label, work, server=server):
                    await _longest_stall(server)
                    result = await work
                    cells.setdefault(label, []).extend(await _longest_stall(server))
                    return result

                for kind, (part, count) in _contents(share).items():
                    await _stalls_of(server, measure, kind, part, count)
                    hook = {"taskPushNotificationConfig": {"url": url}}
                    await measure(f"Webhooks, {kind}", _push(server, part, hook, delivered))
                chunks = f"chunks {int(200_000 * share)}"
                task = await measure("Stream 200,000 chunks", start_task(server, chunks))
                await measure("Get them", _everywhere(server, "GetTask", id=task["id"]))
                await measure("Stream them whole", _as_adk(server, chunks))
                mixed = f"mixed {int(200_000 * share)}"
                task = await measure("Stream as many, half of them data", start_task(server, mixed))
                await measure("Get those", _everywhere(server, "GetTask", id=task["id"]))
    header = ["Work, on each binding", "A tenth: CPU", "Time", "Full size: CPU", "Time"]
    rows = [[label, *map(millis, seconds)] for label, seconds in cells.items()]
    report.table("The longest that the event loop is held, in ms", header, rows)


async def _stalls_of(server, measure, kind, part, count):
    await measure(f"Echo {kind}", _everywhere(server, "SendMessage", **sending(part)))
    await measure(f"Stream {kind}", _everywhere(server, "SendStreamingMessage", **sending(part)))

    async def fill():
        task = await start_task(server, "keep", part)
        for _ in range(count - 1):
            await start_task(server, "keep", part, taskId=task["id"])
        return task["id"]

    task_id = await measure(f"Fill a task with {kind}", fill())
    await measure(f"Subscribe, {kind}", _subscribe(server, task_id))
    await measure(f"Cancel, {kind}", _everywhere(server, "CancelTask", id=task_id))
    await measure(f"Get, {kind}", _everywhere(server, "GetTask", id=task_id))
    await measure(f"List, {kind}", _everywhere(server, "ListTasks", includeArtifacts=True))


async def _everywhere(server, method, **request):
    for binding in BINDINGS:
        async with heavy_caller(server, binding) as caller:
            await caller.call(method, **request)


async def _subscribe(server, task_id):
    for binding in BINDINGS:
        async with heavy_caller(server, binding) as caller:
            await caller.prepare("SubscribeToTask", {"id": task_id})(read=False)
            await asyncio.sleep(1)  # the answer's head comes before its first event is written


async def _as_adk(server, text):
    """Such a caller is sent the whole text again at the end."""
    request = sending({"text": text, "metadata": {"is_user_input": True}})
    async with heavy_caller(server, "HTTP+JSON", **{"user-agent": "python-httpx/1"}) as caller:
        await caller.call("SendStreamingMessage", **request)


async def _push(server, part, hook, delivered):
    request = sending(part)
    request["configuration"] |= hook
    async with heavy_caller(server, "gRPC") as caller:
        await caller.call("SendMessage", **request)
    await delivered.acquire()


async def _longest_stall(server):
    return (await start_task(server, "stalls"))["artifacts"][0]["parts"][0]["data"]


@contextlib.asynccontextmanager
async def _webhook():
    """Gives its URL, and a semaphore that counts the tasks whose end it has heard of."""
    delivered = asyncio.Semaphore(0)

    async def receive(request):
        if b"TASK_STATE_COMPLETED" in await request.content.read():
            delivered.release()
        return web.Response()

    runner = web.ServerRunner(web.Server(receive))
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        yield f"http://127.0.0.1:{runner.addresses[0][1]}/", delivered
    finally:
        await runner.cleanup()

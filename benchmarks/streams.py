"""Streams: many that are idle, many on one task, and one from another replica."""

import asyncio
import statistics
import time

import grpc

from benchmarks import report
from benchmarks.load import apply_load, caller
from benchmarks.report import micros, millis, number, times

IDLE, READERS, CHUNKS = 10_000, 1000, 100
ROOM = {"A2AWIRE_MAX_CONNECTIONS": str(IDLE)}  # by default the two ports share the open files


async def idle_streams(lab, options):
    rows = []
    for store in lab.stores:
        for binding in ("gRPC", "HTTP+JSON"):
            shared = (await on_fresh_server(lab, fan_out, binding, store)).cpu / (READERS * CHUNKS)
            each = await on_fresh_server(lab, hold_idle, binding, store)
            rows.append([f"{binding}, {store}", number(each / 1000), micros(shared)])
    header = [
        "Streams",
        f"KB for each of {IDLE:,} idle",
        f"µs a chunk for each of {READERS:,} readers",
    ]
    report.table("Server memory and CPU for many streams", header, rows)


async def on_fresh_server(lab, measure, binding, store, checkout=None):
    async with (
        lab.serve("ours", lab.new_store(store), checkout, **ROOM) as server,
        caller(server, "gRPC") as sender,
        caller(server, binding) as reader,
    ):
        return await measure(server, sender, reader)


async def hold_idle(server, sender, reader):
    """Memory for each stream. Each has a paused task of its own, which is the dearer case."""
    ids, held = [], []

    async def pause():
        ids.append((await sender.send("ask")).id)

    async def subscribe():
        held.append(await reader.subscribe(ids.pop()))

    await apply_load(pause, server.cpu_seconds, calls=IDLE)
    before = server.memory_bytes()
    await apply_load(subscribe, server.cpu_seconds, calls=IDLE)
    each = (server.memory_bytes() - before) / len(held)
    for stream in held:
        reader.hang_up(stream)
    return each


async def fan_out(server, sender, reader, readers=READERS):
    """A sample of one call, in which each reader gets all the chunks."""
    task_id, held = (await sender.send("ask")).id, []

    async def subscribe():
        held.append(await reader.subscribe(task_id))

    async def deliver():
        reading = [reader.read_chunks(stream, CHUNKS) for stream in held]
        await asyncio.gather(sender.send(f"chunks {CHUNKS}", task_id), *reading)

    await apply_load(subscribe, server.cpu_seconds, calls=readers)
    return await apply_load(deliver, server.cpu_seconds, concurrency=1)


async def replicas(lab, options):
    if "PostgreSQL" not in lab.stores:
        return
    delays = {name: await delay_between_replicas(lab, name) for name in ("ours", "sdk")}
    row = [millis(delays["ours"]), millis(delays["sdk"]), times(delays["sdk"] / delays["ours"])]
    title = "From an agent on one replica to a subscriber on another: median, in ms"
    report.table(title, ["a2awire", "a2a-sdk", "Sooner by"], [row])


async def delay_between_replicas(lab, name, checkout=None):
    database = lab.new_store("PostgreSQL")
    async with (
        lab.serve(name, database, checkout, CLUSTER="1") as first,
        lab.serve(name, database, checkout, CLUSTER="1") as second,
        caller(first, "gRPC") as sender,
        caller(second, "gRPC") as reader,
    ):
        task = await sender.send("ticks 200", return_immediately=True)
        call, seen = await reader.subscribe(task.id), []
        while (event := await call.read()) is not grpc.aio.EOF:
            seen += [time.time() - float(p.text) for p in event.artifact_update.artifact.parts]
    assert len(seen) > 150
    return statistics.median(seen)

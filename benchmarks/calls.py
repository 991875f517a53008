"""What a call costs: on our server, on a2a-sdk's, and at the floor."""

import contextlib
import functools
from pathlib import Path

from benchmarks import report
from benchmarks.load import CONCURRENCY, TURNS, alternate, apply_load, caller
from benchmarks.report import megabytes, micros, millis, number, times

CHUNKS = 200
# Store, binding, whether it streams.
WORK = [
    *(("memory", binding, False) for binding in ("gRPC", "HTTP+JSON", "JSON-RPC")),
    *(("memory", binding, True) for binding in ("gRPC", "HTTP+JSON")),
    ("SQLite", "gRPC", False),
    ("SQLite", "gRPC", True),
    ("PostgreSQL", "gRPC", False),
]


async def compare(lab, options, store, binding, streams, concurrency=CONCURRENCY):
    """Each server's medians, and its memory at the end. All start fresh."""
    turns = 1 if streams else TURNS
    seconds = options.seconds / turns
    async with contextlib.AsyncExitStack() as stack:
        servers, measures = {}, {}
        for name in ("ours", "sdk", "floor") if store == "memory" else ("ours", "sdk"):
            server = servers[name] = await stack.enter_async_context(
                lab.serve(name, lab.new_store(store))
            )
            calling = await stack.enter_async_context(caller(server, binding))
            call = functools.partial(calling.stream, CHUNKS) if streams else calling.echo
            measures[name] = functools.partial(
                apply_load,
                call,
                server.cpu_seconds,
                seconds,
                concurrency=concurrency,
            )
        # One such round on a2a-sdk's durable stores takes most of a minute.
        rounds = min(options.rounds, 3) if streams and store != "memory" else options.rounds
        medians = await alternate(measures, rounds, turns)
        return medians, {name: server.memory_bytes() for name, server in servers.items()}


async def calls(lab, options):
    cpu_rows, load_rows, bars = [], [], []
    for store, binding, streams in WORK:
        label = f"{'Chunk' if streams else 'Echo task'}, {binding}, {store}"
        if store not in lab.stores or options.only.lower() not in label.lower():
            continue
        medians, memory = await compare(lab, options, store, binding, streams)
        units = CHUNKS if streams else 1
        cpu = {name: result.cpu / units for name, result in medians.items()}
        floor = micros(cpu["floor"]) if "floor" in cpu else ""
        ratio = times(cpu["sdk"] / cpu["ours"])
        cpu_rows.append([label, micros(cpu["ours"]), micros(cpu["sdk"]), floor, ratio])
        bars.append((label, cpu["ours"], cpu["sdk"]))
        ours, sdk = medians["ours"], medians["sdk"]
        load_rows.append(
            [
                label,
                f"{number(ours.rate * units)} / {number(sdk.rate * units)}",
                times(ours.rate / sdk.rate),
                f"{millis(ours.p50)} / {millis(sdk.p50)}",
                f"{millis(ours.p99)} / {millis(sdk.p99)}",
                f"{megabytes(memory['ours'])} / {megabytes(memory['sdk'])}",
            ]
        )
    report.table("Server CPU, in µs", ["Work", "a2awire", "a2a-sdk", "Floor", "Less by"], cpu_rows)
    header = ["Work", "A second", "More by", "p50, ms", "p99, ms", "Memory, MB"]
    report.table("Under load: a2awire / a2a-sdk", header, load_rows)
    if options.chart:
        Path(options.chart).write_text(report.chart(bars), encoding="utf-8")


async def latency(lab, options):
    rows = []
    for store in lab.stores:
        medians, _ = await compare(lab, options, store, "gRPC", streams=False, concurrency=1)
        cells = {name: f"{millis(r.p50)} / {millis(r.p99)}" for name, r in medians.items()}
        rows.append([store, cells["ours"], cells["sdk"], cells.get("floor", "")])
    header = ["Store", "a2awire", "a2a-sdk", "Floor"]
    report.table("One gRPC echo task at a time: p50 / p99, in ms", header, rows)

"""Runs load on servers while they are killed, frozen and restarted, and checks what came of it."""

import argparse
import asyncio
import sys
import tempfile
import time
from pathlib import Path

from tests.chaos.run import run_chaos


def main():
    parser = argparse.ArgumentParser(prog="make chaos ARGS=", description=__doc__)
    parser.add_argument("--store", choices=["sqlite", "postgres"], help="default: each in turn")
    parser.add_argument("--kills", type=int, default=200, help="for each store; default: 200")
    parser.add_argument("--seed", type=int, default=1, help="of load and faults; default: 1")
    options = parser.parse_args()
    failed = False
    for store in [options.store] if options.store else ["sqlite", "postgres"]:
        started = time.monotonic()
        with tempfile.TemporaryDirectory(prefix="a2awire-chaos-") as folder:
            counts, violations = asyncio.run(
                run_chaos(store, options.kills, options.seed, Path(folder))
            )
        print(f"{store}, seed {options.seed}, {time.monotonic() - started:.0f} s")
        for name, count in [*sorted(counts.items()), ("violations", len(violations))]:
            print(f"  {name:28} {count:7,}", flush=True)
        for check, detail in violations[:20]:
            print(f"  {check}: {detail}")
        failed |= bool(violations)
    sys.exit(failed)


main()

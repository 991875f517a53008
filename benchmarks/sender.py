"""Sends echo tasks with the client of whichever checkout runs it, a turn for each line of input.

It is run by its path, so that `benchmarks` and `a2awire_client` are both that checkout's.
"""

import asyncio
import json
import sys
import time

import uvloop

from a2awire_client import connect
from benchmarks.load import apply_load
from benchmarks.servers import CHUNK


async def main(url, binding, seconds):
    async with connect(url, binding=binding) as remote:

        async def call():
            assert (await remote.send(CHUNK)).text == CHUNK

        while await asyncio.to_thread(sys.stdin.readline):
            print(json.dumps(await apply_load(call, time.process_time, float(seconds))), flush=True)


if __name__ == "__main__":
    uvloop.run(main(*sys.argv[1:]))

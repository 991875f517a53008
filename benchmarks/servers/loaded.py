"""a2awire with its default settings, and an agent that lets callers make it hold things.

"wait" never ends, "nap" takes a moment, "make N" returns N bytes of text, "chunks N" and
"mixed N" stream N chunks, "ask" asks a question, and "stalls" tells of the loop's longest turn
since it was last asked. Anything else is sent back.
"""

import asyncio
import sys
import time

from a2awire_server import Server, agent

NAP_SECONDS = 0.2
_TICK_SECONDS = 0.002


class StallMeter:
    """A timer that is due every moment. How late it fires is how long the loop was held."""

    def __init__(self):
        self._longest = None

    def read(self):
        """In seconds: of the process's CPU, which a busy machine does not stretch, and of time."""
        longest, self._longest = self._longest, [0, 0]
        if longest is None:
            self._tick(time.process_time(), time.perf_counter())
        return longest or [0, 0]

    def _tick(self, *before):
        now = time.process_time(), time.perf_counter()
        self._longest = [
            max(*each) for each in zip(self._longest, map(float.__sub__, now, before), strict=True)
        ]
        asyncio.get_running_loop().call_later(_TICK_SECONDS, self._tick, *now)


meter = StallMeter()


@agent(input_modes="*/*")
async def loaded(turn):
    parts = turn.message.parts
    match parts[0].text[:20].split():
        case ["wait"]:
            await asyncio.Future()
        case ["nap"]:
            await asyncio.sleep(NAP_SECONDS)
        case ["make", size]:
            yield "x" * int(size)
        case ["chunks", count]:
            for _ in range(int(count)):
                yield "x"
        case ["mixed", count]:
            for number in range(int(count)):
                yield {"n": number} if number % 2 else "x"
        case ["ask"]:
            yield (await turn.ask("What next?")).text
        case ["keep"]:
            while (await turn.ask("More?")).message.parts[0].text == "keep":
                pass
        case ["stalls"]:
            yield meter.read()
        case _:
            for part in parts:
                yield part


if __name__ == "__main__":
    port, grpc_port, store = sys.argv[1:]
    Server(loaded, port=port, grpc_port=grpc_port, store=store).run()

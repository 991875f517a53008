"""A server in a process of its own. It is forked with its imports done, so a restart is cheap."""

import asyncio
import logging
import multiprocessing
import os
import signal

import uvloop

from a2awire_server import Server
from tests.chaos.agents import AGENTS

_forks = multiprocessing.get_context("forkserver")
_forks.set_forkserver_preload([__name__, "a2awire_server.stores.postgres"])


class Replica:
    def __init__(self, folder, settings, plant):
        self._arguments = folder, settings, plant
        self._process = None

    async def start(self):
        self._pipe, theirs = _forks.Pipe()
        self._process = _forks.Process(target=_main, args=(theirs, *self._arguments), daemon=True)
        self._process.start()
        theirs.close()
        self.url, self.grpc_address = await asyncio.to_thread(self._pipe.recv)

    def send_signal(self, number):
        assert self._process.is_alive(), f"a server exited with {self._process.exitcode}"
        os.kill(self._process.pid, number)

    async def stop(self, number=signal.SIGKILL):
        """Gives the exit code."""
        if self._process is None:
            return None
        if self._process.is_alive():
            self.send_signal(number)
        await asyncio.to_thread(self._process.join)
        self._pipe.close()
        return self._process.exitcode


def _main(pipe, folder, settings, plant):
    os.environ["CHAOS_RUNS"] = str(folder / "runs")
    logging.basicConfig(filename=folder / "log", format="%(asctime)s %(process)d %(message)s")
    if plant:
        plant()
    uvloop.run(_serve(pipe, settings))


async def _serve(pipe, settings):
    stop, loop = asyncio.Event(), asyncio.get_running_loop()
    loop.add_signal_handler(signal.SIGTERM, stop.set)
    loop.add_reader(pipe.fileno(), os._exit, 1)  # the run is gone
    async with Server(AGENTS, port=0, grpc_port=0, **settings) as server:
        pipe.send((server.url, server.grpc_address))
        await stop.wait()

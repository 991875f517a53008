"""The real program, on a pseudo-terminal and in pipes."""

import asyncio
import contextlib
import os
import re
import signal
import subprocess
import sys
from asyncio.subprocess import DEVNULL, PIPE

import pytest

from tests.support.processes import A2AWIRE

# Makes the terminal the program's own, so that a typed Ctrl-C becomes a signal. A shell's
# background job, as the tests may be, starts with that signal ignored.
LOGIN = """
import os, signal, sys
signal.signal(signal.SIGINT, signal.SIG_DFL)
os.login_tty(0)
os.execv(sys.argv[1], sys.argv[1:])
"""


class Terminal:
    def __init__(self, process, descriptor):
        self.process, self.output = process, b""
        self._descriptor, self._position = descriptor, 0

    def type(self, keys):
        os.write(self._descriptor, keys.encode())

    async def _read(self):
        try:
            chunk = await asyncio.to_thread(os.read, self._descriptor, 65536)
        except OSError:  # how Linux says that the program has gone
            chunk = b""
        self.output += chunk
        return chunk

    async def expect(self, text):
        while (found := self.output.find(text.encode(), self._position)) < 0:
            assert await self._read(), f"no {text!r} in {self.output!r}"
        self._position = found + len(text.encode())

    async def exited(self):
        while await self._read():
            pass
        return await self.process.wait()


async def end(process):
    with contextlib.suppress(ProcessLookupError):
        process.kill()
    await process.wait()


@pytest.fixture
def terminal(server, exits):
    async def start(*arguments):
        ours, theirs = os.openpty()
        exits.callback(os.close, ours)
        environment = os.environ | {"TERM": "xterm", "COLUMNS": "100"}
        process = await asyncio.create_subprocess_exec(
            sys.executable, "-c", LOGIN, A2AWIRE, *arguments, stdin=theirs, env=environment
        )
        os.close(theirs)
        exits.push_async_callback(end, process)
        return Terminal(process, ours)

    return start


async def test_text_and_status_are_live_and_ctrl_c_leaves_the_task_running(terminal, cli):
    screen = await terminal("send", "hang")
    await screen.expect("Begun")
    await screen.expect("working: Busy [/x] \\u001b[2J")
    screen.type("\x03")
    assert await screen.exited() == 128 + signal.SIGINT
    output = screen.output.decode()
    assert "\x1b[2J" not in output and "Traceback" not in output
    assert output.rfind("\x1b[?25h") > output.rfind("\x1b[?25l")  # the cursor is back
    [task_id] = re.findall(r"The task goes on: .* --wait (\S+)", output)
    assert f"Task ID: {task_id}" in output
    assert (await cli("task", "get", task_id)).field("State") == ["working"]


async def test_a_chat(terminal, server, cli):
    screen = await terminal("chat")
    await screen.expect("> ")
    screen.type("ask\n")
    await screen.expect("Which colour?")
    await screen.expect("answer> ")
    screen.type("blue\n")
    await screen.expect("So it is blue.")
    await screen.expect("> ")

    screen.type("hang\n")
    await screen.expect("Busy")
    screen.type("\x03")
    await screen.expect("canceled")
    await screen.expect("> ")

    screen.type("sign-in\n")
    await screen.expect("Sign in first.")
    await server.resume((await cli("task", "list", "--state", "auth-required")).task_id)
    await screen.expect("So it is sign-in.")
    await screen.expect("> ")

    screen.type("\x04")
    assert await screen.exited() == 0
    [context_id] = re.findall(r"--context-id (\S+)", screen.output.decode())
    listed = await cli("task", "list", "--context-id", context_id)
    assert listed.field("State") == ["completed", "canceled", "completed"]


def test_output_and_errors_are_utf_8_in_any_locale():
    done = subprocess.run(
        [A2AWIRE, "card", "get", "-a", "./é.json", "-o", "json"],
        capture_output=True,
        env=os.environ | {"PYTHONIOENCODING": "ascii"},
    )
    assert "é.json" in done.stdout.decode() and "é.json" in done.stderr.decode()


async def test_a_closed_pipe_ends_it_quietly(server, exits):
    reading, writing = os.pipe()
    process = await asyncio.create_subprocess_exec(
        A2AWIRE, "send", "flood", stdin=DEVNULL, stdout=writing, stderr=PIPE
    )
    exits.push_async_callback(end, process)
    os.close(writing)
    first = await asyncio.to_thread(os.read, reading, 8)
    os.close(reading)
    assert (first, await process.stderr.read(), await process.wait()) == (b"Artifact", b"", 1)

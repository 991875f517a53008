import asyncio
import io
import json
import os
from typing import NamedTuple

import pytest

from a2awire_cli.main import run
from tests.cli.agents import puppet
from tests.client.scripted import Scripted, listener


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def events(self):
        return [json.loads(line) for line in self.out.splitlines()]

    def field(self, label):
        """Every value of a field, read as a script would."""
        lines = (line.partition(": ") for line in self.out.splitlines())
        return [value for name, _, value in lines if name == label]

    @property
    def task_id(self):
        return self.field("Task ID")[-1]

    def failed_with(self, status, cause):
        assert (self.status, self.err.count("\n")) == (status, 1), self
        assert cause in self.err


@pytest.fixture(autouse=True)
def _clean_surroundings(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith("A2ACLI_")]:
        monkeypatch.delenv(name)


@pytest.fixture
def cli(capsys, monkeypatch):
    """`await cli(*arguments)` runs a command in this process, which saves starting Python."""

    async def invoke(*arguments, stdin=b""):
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        capsys.readouterr()
        status = await asyncio.to_thread(run, [str(argument) for argument in arguments])
        return Outcome(status, *capsys.readouterr())

    return invoke


@pytest.fixture
def aim(serve, monkeypatch):
    """`await aim(**settings)` serves an agent, and makes it the one that commands call."""

    async def start(agent=puppet, **settings):
        server = await serve(agent, **settings)
        monkeypatch.setenv("A2ACLI_AGENT_CARD", server.url)
        return server

    return start


@pytest.fixture
async def server(aim):
    return await aim(webhook_allow="127.0.0.1")


@pytest.fixture
async def scripted(monkeypatch):
    """An agent that plays back a script, for what our server never does."""
    agent = await Scripted(listener()).start()
    monkeypatch.setenv("A2ACLI_AGENT_CARD", agent.url)
    yield agent
    await agent.stop()

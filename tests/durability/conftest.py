from pathlib import Path

import pytest

from tests.support.postgres import Postgres

AGENTS = Path(__file__).with_name("agents.py")


@pytest.fixture
def boot(spawn, dial):
    """`await boot(name, store, *flags)` serves one of agents.py in a process, and gives a Wire."""

    async def start(name, store, *flags, **options):
        flags = (f"--store={store}", "--webhook-allow=127.0.0.1", *flags)
        return await dial(await spawn(f"{AGENTS}:{name}", *flags, **options))

    return start


@pytest.fixture
def own_postgres():
    """One that the test may stop."""
    if not Postgres.installed():
        pytest.skip("needs PostgreSQL's server programs")
    with Postgres() as server:
        yield server

import shutil
import subprocess
from pathlib import Path

import pytest

from a2awire_server.settings import Settings
from a2awire_server.stores import make_store

VERSION_1 = Path(__file__).with_name("version_1")


@pytest.fixture
def open_at(exits):
    """`await open_at(location, **settings)` opens a store, with no server around it."""

    async def open_store(location, **settings):
        store = make_store(location, Settings.load(settings))
        exits.push_async_callback(store.close)
        await store.open()
        return store

    return open_store


@pytest.fixture
def open_store(open_at, store):
    """`await open_store(**settings)` opens an empty store, of each kind in turn."""
    return lambda **settings: open_at(store, **settings)


@pytest.fixture
def old_store(durable_store):
    """The location of a store as the first release wrote it."""
    if durable_store.startswith("sqlite:"):
        shutil.copyfile(VERSION_1 / "sqlite.db", durable_store.removeprefix("sqlite:"))
    else:
        restore = ["psql", "-Xq", "-v", "ON_ERROR_STOP=1", "-f", VERSION_1 / "postgres.sql"]
        subprocess.run([*restore, durable_store], check=True, stdout=subprocess.DEVNULL)
    return durable_store

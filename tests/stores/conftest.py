import pytest

from a2awire_server.settings import Settings
from a2awire_server.stores import make_store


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

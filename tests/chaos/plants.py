"""Bugs for the checker to find. Each function plants one in the server process that calls it."""

from a2awire_server.engine.recovery import Recovery
from a2awire_server.engine.streams import Stream
from a2awire_server.stores.sqlite import SqliteStore


def acknowledge_before_committing():
    """Changes stay in an open transaction, which the server can read and a kill undoes."""
    apply_all, open_files = SqliteStore._apply, SqliteStore._open

    def open_and_begin(store):
        open_files(store)
        store._reader = store._writer
        store._read_thread = store._write_thread
        store._writer.execute("BEGIN")

    async def execute(store, sql, *args, sync=True):
        return await store.select(sql, *args)

    SqliteStore._open, SqliteStore.execute = open_and_begin, execute
    SqliteStore._commit = lambda store, changes: ([apply_all(store, c)[0] for c in changes], 1)


def recover_nothing():
    async def sweep(recovery):
        pass

    Recovery.sweep = sweep


def repeat_streamed_events():
    offer = Stream.offer
    Stream.offer = lambda stream, events: offer(stream, events[:1] + events)

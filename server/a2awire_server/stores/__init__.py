"""Where tasks are kept: in memory, in SQLite or in PostgreSQL, behind one contract."""

from pathlib import Path

from a2awire_server.settings import Settings, SetupError
from a2awire_server.stores.base import Store
from a2awire_server.stores.memory import MemoryStore
from a2awire_server.stores.sqlite import SqliteStore


def make_store(location: str, settings: Settings) -> Store:
    scheme, _, rest = location.partition(":")
    if location == "memory":
        return MemoryStore(settings)
    if scheme == "sqlite" and rest.startswith("//"):
        # Libraries disagree on whether sqlite:///x is relative, so a guess could open a wrong file.
        raise SetupError("--store: write sqlite:tasks.db or sqlite:/var/tasks.db, without the //")
    if scheme == "sqlite" and rest and rest != ":memory:":
        return SqliteStore(settings, Path(rest).expanduser())
    if scheme in ("postgresql", "postgres"):
        try:
            from a2awire_server.stores.postgres import PostgresStore
        except ModuleNotFoundError as error:
            raise SetupError.missing_extra("PostgreSQL", "postgres") from error
        return PostgresStore(settings, location)
    raise SetupError("--store: must be memory, sqlite:PATH or postgresql://...")

"""The default store: one SQLite file, for one server."""

import asyncio
import os
import sqlite3
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

from a2awire_server.settings import MIB, Settings, SetupError
from a2awire_server.stores.base import Change, Hook, Outcome, Owner
from a2awire_server.stores.sql import Row, SqlStore, pending_migrations, segments

T = TypeVar("T")

_APPLICATION_ID = int.from_bytes(b"a2aw", "big")
_PUT_HOOK = """
    INSERT INTO a2awire_hooks (tenant, caller, task_id, id, sealed, delivered, latest)
    SELECT tenant, caller, id, $4, $5, seq, seq FROM a2awire_tasks
    WHERE tenant = $1 AND caller = $2 AND id = $3
        AND (SELECT count(*) FROM a2awire_hooks WHERE task_id = $3 AND id <> $4) < $6
    ON CONFLICT DO UPDATE SET sealed = $5, failures = 0, due = 0, holder = NULL
    RETURNING 1
"""


class SqliteStore(SqlStore):
    NOW = "((julianday('now') - 2440587.5) * 86400)"
    WANTS = """
        SELECT key AS n, json_extract(value, '$[0]') AS tenant,
            json_extract(value, '$[1]') AS caller, json_extract(value, '$[2]') AS id,
            json_extract(value, '$[3]') AS after, json_extract(value, '$[4]') AS until
        FROM json_each($1)
    """
    LOOKUP = "CROSS JOIN {0} ON {1}"
    PICKED = "rowid IN (SELECT rowid {})"

    def __init__(self, settings: Settings, path: Path) -> None:
        super().__init__(settings)
        self._path = path.resolve()
        self._write_thread = ThreadPoolExecutor(1, "a2awire-write")
        self._read_thread = ThreadPoolExecutor(1, "a2awire-read")
        self._connections: list[sqlite3.Connection] = []
        self._corrupt = False

    async def open(self) -> None:
        try:
            await asyncio.wrap_future(self._write_thread.submit(self._open))
        except (sqlite3.Error, OSError) as error:
            raise SetupError(f"cannot open the store {self._path}: {error}") from None

    def _open(self) -> None:
        if not self._path.parent.exists():
            self._path.parent.mkdir(0o700, parents=True, exist_ok=True)
            (self._path.parent / ".gitignore").write_text("*\n")
        try:
            # The system lets go of this lock when the process dies, however it dies.
            lock = self._connect(Path(f"{self._path}-lock"), timeout=0)
            lock.executescript("PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE")
        except sqlite3.OperationalError as error:
            if error.sqlite_errorname != "SQLITE_BUSY":
                raise
            raise SetupError(
                f"another server is using {self._path}. SQLite serves one; for replicas, give "
                "each --store postgresql://..."
            ) from None
        self._writer = self._connect(self._path)
        self._migrate()
        # The queries are written for no statistics. Stale ones, from a manual ANALYZE, mean scans.
        self._writer.execute("DROP TABLE IF EXISTS sqlite_stat1")
        self._connections.pop().close()  # it has already read them
        self._writer = self._connect(self._path)
        self._writer.executescript(
            f"""
            PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA foreign_keys = ON;
            PRAGMA journal_size_limit = {64 * MIB};
            UPDATE a2awire_hooks SET due = 0 WHERE delivered < latest;
            """
        )
        self._reader = self._connect(self._path)

    def _connect(self, path: Path, timeout: float = 5) -> sqlite3.Connection:
        if not path.exists():
            # SQLite would make it readable by all. Its side files take this file's mode.
            os.close(os.open(path, os.O_CREAT | os.O_WRONLY, 0o600))
        connection = sqlite3.connect(path, timeout, isolation_level=None, check_same_thread=False)
        self._connections.append(connection)
        return connection

    def _migrate(self) -> None:
        application, version, tables = self._writer.execute(
            "SELECT *, (SELECT count(*) FROM sqlite_master)"
            " FROM pragma_application_id, pragma_user_version"
        ).fetchone()
        if application != _APPLICATION_ID and (application or tables):
            raise SetupError(f"{self._path} is another program's database; name a new file")
        pending = pending_migrations("sqlite", version, str(self._path))
        self._writer.execute("PRAGMA journal_mode = WAL")
        for number, script in pending:
            self._writer.executescript(
                f"BEGIN; {script}; PRAGMA application_id = {_APPLICATION_ID};"
                f" PRAGMA user_version = {number}; COMMIT"
            )

    async def close(self) -> None:
        def close_all() -> None:
            self._read_thread.shutdown()
            self._write_thread.shutdown()
            while self._connections:
                self._connections.pop().close()  # the lock last

        await asyncio.to_thread(close_all)

    async def _run(self, thread: ThreadPoolExecutor, work: Callable[[], T]) -> T:
        try:
            return await asyncio.wrap_future(thread.submit(work))
        except sqlite3.Error as error:
            name = getattr(error, "sqlite_errorname", "")
            self._corrupt |= name.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB"))
            raise self.fail(f"{self._path}: {error}") from error

    async def select(self, sql: str, *args: Any) -> Sequence[Row]:
        return await self._run(self._read_thread, lambda: _rows(self._reader, sql, args))

    async def execute(self, sql: str, *args: Any, sync: bool = True) -> Sequence[Row]:
        def write() -> Sequence[Row]:
            if sync:
                return _rows(self._writer, sql, args)
            self._writer.execute("PRAGMA synchronous = NORMAL")
            try:
                return _rows(self._writer, sql, args)
            finally:
                self._writer.execute("PRAGMA synchronous = FULL")

        return await self._run(self._write_thread, write)

    async def probe(self) -> bool:
        if self._corrupt:
            return False  # the damaged pages may be ones that a probe never touches
        await self.execute(f"INSERT INTO a2awire_probe VALUES (zeroblob({MIB}))")
        await self.execute("DELETE FROM a2awire_probe")
        return True

    async def put_hook(self, owner: Owner, task_id: str, hook: Hook) -> bool:
        limit = self.settings.max_push_configs
        return bool(await self.execute(_PUT_HOOK, *owner, task_id, *hook, limit))

    async def commit(self, changes: Sequence[Change]) -> list[Outcome]:
        outcomes, deliveries = await self._run(self._write_thread, lambda: self._commit(changes))
        if deliveries:
            self.on_delivery_due()
        return outcomes

    def _commit(self, changes: Sequence[Change]) -> tuple[list[Outcome], int]:
        with self._writer:
            self._writer.execute("BEGIN IMMEDIATE")
            results = [self._apply(change) for change in changes]
        return [outcome for outcome, _ in results], sum(hooks for _, hooks in results)

    def _apply(self, change: Change) -> tuple[Outcome, int]:
        """Also gives the number of webhooks that are now owed something."""
        run, task_id = self._writer.execute, change.task_id
        stored = run(
            "SELECT seq, state, attempt FROM a2awire_tasks"
            " WHERE tenant = ? AND caller = ? AND id = ?",
            (*change.owner, task_id),
        ).fetchone()
        if stored is None and change.after != 0:
            return Outcome.CONFLICT, 0
        if stored and (verdict := change.fence(*stored)) is not None:
            return verdict, 0
        if change.send_key and not self._record_send(change.send_key, task_id):
            return Outcome.REPEAT, 0
        after = stored[0] if stored else 0
        seq = after + len(change.events)
        head = (seq, change.size, change.attempt, task_id)
        status = (change.state, change.updated)
        if stored is None:
            run(
                "INSERT INTO a2awire_tasks (state, updated, seq, size, attempt, id, tenant, caller,"
                " context_id) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
                (*status, *head, *change.owner, change.context_id),
            )
        else:
            # Naming an indexed column rewrites its index entries, so a chunk names none.
            columns = "" if change.state is None else "state = ?, updated = ?, "
            run(
                f"UPDATE a2awire_tasks SET {columns}seq = ?, size = size + ?, attempt = ?"
                " WHERE id = ?",
                (*status, *head) if columns else head,
            )
        self._writer.executemany(
            "INSERT INTO a2awire_events VALUES (?, ?, ?, ?)",
            [(task_id, after + count, *rest) for count, *rest in segments(change.events)],
        )
        if change.memo is not None:
            run("INSERT OR REPLACE INTO a2awire_memos VALUES (?, ?)", (task_id, change.memo))
        if change.hook:
            run(
                "INSERT INTO a2awire_hooks (tenant, caller, task_id, id, sealed, delivered, latest)"
                " VALUES (?, ?, ?, ?, ?, ?, 0) ON CONFLICT DO UPDATE"
                " SET sealed = excluded.sealed, failures = 0, due = 0, holder = NULL",
                (*change.owner, task_id, *change.hook, after),
            )
        elif stored is None:
            return Outcome.STORED, 0
        owed = run("UPDATE a2awire_hooks SET latest = ? WHERE task_id = ?", (seq, task_id))
        return Outcome.STORED, owed.rowcount

    def _record_send(self, key: bytes, task_id: str) -> bool:
        now = time.time()
        recorded = self._writer.execute(
            "INSERT INTO a2awire_sends VALUES (?1, ?2, NULL, ?3) ON CONFLICT DO UPDATE"
            " SET task_id = ?2, reply = NULL, expires = ?3 WHERE expires <= ?4",
            (key, task_id, now + self.settings.dedupe_window, now),
        )
        return recorded.rowcount == 1


def _rows(connection: sqlite3.Connection, sql: str, args: Sequence[Any]) -> list[Row]:
    # To SQLite, $1 is a name and not a position.
    return connection.execute(sql, {str(n): arg for n, arg in enumerate(args, 1)}).fetchall()

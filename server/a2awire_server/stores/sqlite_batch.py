"""Commits a batch of changes to SQLite, in a few statements however many there are.

Python lets go of the interpreter for each statement, and winning it back from a busy event loop
costs more than the statement does.
"""

import sqlite3
import time
from collections import defaultdict
from collections.abc import Sequence
from itertools import chain
from typing import Any

import orjson

from a2awire_server.stores.base import Change, Outcome
from a2awire_server.stores.sql import Row, segments

_ROWS_PER_STATEMENT = 48  # each number of rows is a statement of its own, to prepare and to cache

_NEW_TASKS = """
    INSERT INTO a2awire_tasks (id, seq, size, attempt, state, updated, tenant, caller, context_id)
    VALUES {}
"""
_MOVE = """
    UPDATE a2awire_tasks SET seq = column2, size = size + column3, attempt = column4 %s
    FROM (VALUES {}) WHERE id = column1
"""
# Naming an indexed column rewrites its index entries, so a chunk names none.
_NEW_CHUNKS, _NEW_STATUSES = _MOVE % "", _MOVE % ", state = column5, updated = column6"
_EVENTS = "INSERT INTO a2awire_events VALUES {}"
_MEMOS = "INSERT OR REPLACE INTO a2awire_memos VALUES {}"
_SENDS = "INSERT OR REPLACE INTO a2awire_sends (key, task_id, expires) VALUES {}"
_HOOKS = """
    INSERT INTO a2awire_hooks (tenant, caller, task_id, id, sealed, delivered, latest) VALUES {}
    ON CONFLICT DO UPDATE SET sealed = excluded.sealed, failures = 0, due = 0, holder = NULL
"""
_OWED = "UPDATE a2awire_hooks SET latest = column2 FROM (VALUES {}) WHERE task_id = column1"
_IN_ORDER = (_NEW_TASKS, _NEW_CHUNKS, _NEW_STATUSES, _EVENTS, _MEMOS, _SENDS, _HOOKS)


class Batch:
    def __init__(self, connection: sqlite3.Connection, dedupe_window: float) -> None:
        self.hooks_owed = False
        self._connection = connection
        self._dedupe_window = dedupe_window
        self._rows: dict[str, list[Row]] = defaultdict(list)

    def commit(self, changes: Sequence[Change]) -> list[Outcome]:
        with self._connection:
            self._connection.execute("BEGIN IMMEDIATE")
            now = time.time()
            heads, sent = self._heads(changes), self._live_sends(changes, now)
            outcomes = [self._stage(c, heads.get(c.task_id), sent, now) for c in changes]
            for statement in _IN_ORDER:
                self._write(statement)
            self.hooks_owed = self._write(_OWED) > 0
        return outcomes

    def _heads(self, changes: Sequence[Change]) -> dict[str, list[Any]]:
        [found] = self._connection.execute(
            """
            SELECT json_group_object(task.id, json_array(tenant, caller, seq, state, attempt))
            FROM json_each(?) CROSS JOIN a2awire_tasks task ON task.id = value
            """,
            [orjson.dumps([change.task_id for change in changes]).decode()],
        ).fetchone()
        return dict(orjson.loads(found))

    def _live_sends(self, changes: Sequence[Change], now: float) -> set[bytes]:
        keys = [change.send_key for change in changes if change.send_key]
        if not keys:
            return set()
        sql = f"SELECT key FROM a2awire_sends WHERE +expires > ? AND key IN {_marks(len(keys))}"
        return {key for (key,) in self._connection.execute(sql, [now, *keys])}

    def _stage(
        self, change: Change, head: list[Any] | None, sent: set[bytes], now: float
    ) -> Outcome:
        rows, task_id = self._rows, change.task_id
        if (change.after != 0) if head is None else (tuple(head[:2]) != change.owner):
            return Outcome.CONFLICT
        if head and (verdict := change.fence(*head[2:])) is not None:
            return verdict
        if change.send_key:
            if change.send_key in sent:
                return Outcome.REPEAT
            sent.add(change.send_key)
            rows[_SENDS].append((change.send_key, task_id, now + self._dedupe_window))
        after = head[2] if head else 0
        seq = after + len(change.events)
        moved, status = (task_id, seq, change.size, change.attempt), (change.state, change.updated)
        if head is None:
            rows[_NEW_TASKS].append((*moved, *status, *change.owner, change.context_id))
        elif change.state is None:
            rows[_NEW_CHUNKS].append(moved)
        else:
            rows[_NEW_STATUSES].append(moved + status)
        rows[_EVENTS] += [(task_id, after + n, *rest) for n, *rest in segments(change.events)]
        if change.memo is not None:
            rows[_MEMOS].append((task_id, change.memo))
        if change.hook:
            rows[_HOOKS].append((*change.owner, task_id, *change.hook, after, after))
        if head or change.hook:
            rows[_OWED].append((task_id, seq))
        return Outcome.STORED

    def _write(self, statement: str) -> int:
        rows, changed = self._rows[statement], 0
        for start in range(0, len(rows), _ROWS_PER_STATEMENT):
            some = rows[start : start + _ROWS_PER_STATEMENT]
            sql = statement.format(",".join([_marks(len(some[0]))] * len(some)))
            changed += self._connection.execute(sql, [*chain.from_iterable(some)]).rowcount
        return changed


def _marks(count: int) -> str:
    return f"({','.join('?' * count)})"

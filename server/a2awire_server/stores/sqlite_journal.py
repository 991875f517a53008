"""A cheap way for SQLite to store the tokens and steps of running tasks.

In the usual tables, a commit of one token for each of 500 tasks rewrites about 500 pages. The
journal takes them all as one row, which is flushed like any other. The records also stay in memory,
each task's as its `Tail`, until they are settled: moved to the usual tables, many at a time.
Whatever else reads or writes a task's log settles its tail first.

After a crash, `recover` makes the tails again from the rows.
"""

import sqlite3
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

import orjson

from a2awire_server.settings import MIB
from a2awire_server.stores import rules
from a2awire_server.stores.model import Change
from a2awire_server.stores.packing import join, unpack

_LARGEST_CHANGE_BYTES = 4096  # a larger one fills a page by itself, and would be written twice
_FULL_BYTES = 4 * MIB


@dataclass(slots=True)
class Tail:
    """The records that follow number `after` in a task's log, and are only in the journal."""

    after: int
    records: list[bytes] = field(default_factory=list)
    writer: tuple[object, ...] = ()  # see `_writer_of`

    @property
    def seq(self) -> int:
        return self.after + len(self.records)

    @property
    def size(self) -> int:
        return sum(map(len, self.records))


def _writer_of(change: Change) -> tuple[object, ...]:
    """All that the rules of a commit look at, apart from its place in the log."""
    return change.attempt, change.owner, change.agent, change.taken


class Journal:
    """Only the writing thread changes it, and only after a transaction has been committed."""

    def __init__(self) -> None:
        self.tails: dict[str, Tail] = {}
        self.size = 0  # of the rows, whether or not their tasks have been settled since

    @property
    def is_full(self) -> bool:
        return self.size > _FULL_BYTES

    def admit(self, change: Change, seq: int) -> None:
        """Lets an attempt use the journal. The rules have just stored this change of its."""
        self.tails[change.task_id] = Tail(seq, [], _writer_of(change))

    def takes(self, change: Change) -> bool:
        """Whether it only adds a little to a log, and comes from an attempt that was admitted."""
        tail = self.tails.get(change.task_id)
        return (
            tail is not None
            and change.state is None
            and change.run is rules.RUNNING
            and 0 < change.size <= _LARGEST_CHANGE_BYTES
            and change.checkpoint is None
            and not (change.hook or change.send_key)
            and change.after == tail.after + len(tail.records)
            and _writer_of(change) == tail.writer
        )

    def write(self, connection: sqlite3.Connection, changes: Collection[Change]) -> None:
        places = orjson.dumps([(c.task_id, c.after, len(c.records)) for c in changes])
        body = join([record for change in changes for record in change.records])
        connection.execute("INSERT INTO a2awire_journal VALUES (NULL, ?, ?)", [places, body])

    def extend(self, written: Iterable[Change]) -> None:
        for change in written:
            self.tails[change.task_id].records += change.records
            self.size += change.size

    def dismiss(self, task_ids: Iterable[str]) -> None:
        """For settled tasks. The next change to each must pass the rules again."""
        for task_id in task_ids:
            self.tails.pop(task_id, None)

    def start_again(self) -> None:
        """Every tail is settled, and the rows are deleted. Attempts that were idle are let go."""
        tails = self.tails.items()
        self.tails = {id: Tail(tail.seq, [], tail.writer) for id, tail in tails if tail.records}
        self.size = 0

    def recover(self, connection: sqlite3.Connection) -> None:
        rows = connection.execute("SELECT places, body FROM a2awire_journal ORDER BY number")
        for places, body in rows.fetchall():
            records, start = unpack(body), 0
            for task_id, after, count in orjson.loads(places):
                tail = self.tails.get(task_id) or Tail(_stored_seq(connection, task_id))
                if after == tail.seq:  # or else these were settled, or were written twice
                    tail.records += records[start : start + count]
                    self.tails[task_id] = tail
                start += count
            self.size += len(body)


def _stored_seq(connection: sqlite3.Connection, task_id: str) -> int:
    """-1 for a task that has been deleted."""
    found = connection.execute("SELECT seq FROM a2awire_tasks WHERE id = ?", [task_id]).fetchone()
    return int(found[0]) if found else -1

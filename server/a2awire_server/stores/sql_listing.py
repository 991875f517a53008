"""A page of an owner's tasks, with an exact total whose cost grows little with the matches.

a2awire_counts has the totals by state. For a list by time or by context there are tallies: each
says how many tasks of one state have times from the mark before its own up to, but not including,
its own. The database keeps them right as tasks change. Only the tasks at the two ends of a range
are then counted one by one.

Few owners have enough tasks to need tallies, so they are made in the background, once a list has
found many matches.
"""

from typing import TYPE_CHECKING, Any, NamedTuple

from a2awire_server.stores.model import ListedTask, Owner, Query

if TYPE_CHECKING:
    from a2awire_server.stores.sql import SqlStore

_TASKS_IN_A_TALLY = 1000
_FEW_EXCLUDED = 100
# Every statement here has a scope as its first three arguments.
TALLIES = "a2awire_tallies WHERE tenant = $1 AND caller = $2 AND context_id = $3"


class Scope(NamedTuple):
    """An owner's tasks in one context; or in all, if `context_id` is empty."""

    tenant: str
    caller: str
    context_id: str

    def tasks(self, state: int = 0) -> str:
        """What follows FROM. It repeats the condition of the index that is to be used."""
        index = "context" if self.context_id else "state" if state else "time"
        context = "context_id = $3" if self.context_id else "$3 = ''"
        return (
            f"a2awire_tasks WHERE tenant = $1 AND caller = $2 AND tenant || '' <> '/{index}'"
            f" AND {context}{_in_state(state)}"
        )


def _in_state(state: int) -> str:
    return f" AND state = {state:d}" if state else ""


class Lister:
    """Lists tasks, and makes the tallies that its lists have shown a need for."""

    def __init__(self, store: "SqlStore") -> None:
        self._store = store
        self._large: set[Scope] = set()  # they may have tasks that no tally covers

    async def page(self, owner: Owner, query: Query) -> tuple[list[ListedTask], int]:
        scope = Scope(*owner, query.context_id)
        args: list[Any] = [*scope, query.since or 0]
        matches = f"{scope.tasks(query.state)} AND updated >= $4"
        if query.before:
            args += query.before
            matches += " AND (updated, id) < ($5, $6)"
        rows = await self._store.select(
            f"""
            SELECT total, updated, id, size
            FROM (SELECT ({_total_of(scope, query)}) AS total) counted LEFT JOIN (
                SELECT updated, id, size FROM {matches}
                ORDER BY updated DESC, id DESC LIMIT {query.limit:d}) page ON true
            """,
            *args,
        )
        total = int(rows[0][0])
        if (query.context_id or query.since) and total > 2 * _TASKS_IN_A_TALLY:
            self._large.add(scope)
        heads = [ListedTask(*head) for _, *head in rows if head[1] is not None]
        return sorted(heads, reverse=True), total

    async def tally(self) -> bool:
        """Adds one tally to each scope that lacks some. True if there may be more to add."""
        for scope in list(self._large):
            tasks, last_mark = scope.tasks(), f"SELECT coalesce(max(mark), 0) FROM {TALLIES}"
            # The mark is the next time after the tally's last, since tasks may share a time.
            [(start, mark)] = await self._store.select(
                f"""
                SELECT start, (
                    SELECT updated FROM {tasks} AND updated > (
                        SELECT updated FROM {tasks} AND updated >= start
                        ORDER BY updated LIMIT 1 OFFSET {_TASKS_IN_A_TALLY - 1})
                    ORDER BY updated LIMIT 1)
                FROM (SELECT ({last_mark}) AS start) tallied
                """,
                *scope,
            )
            if mark is None or not await self._store.add_tally(scope, start, mark):
                self._large.discard(scope)
        return bool(self._large)


def _total_of(scope: Scope, query: Query) -> str:
    """A query for the number of matches. Its fourth argument is the earliest time."""
    tasks, in_state = scope.tasks(query.state), _in_state(query.state)
    # With the marks made first, they are looked up once, and PostgreSQL plans no parallel count.
    # It would take each end for a third of the table, and its helpers take 10 ms to start.
    by_tallies = f"""
        WITH marks AS MATERIALIZED (SELECT
            coalesce((SELECT min(mark) FROM {TALLIES} AND mark >= $4), $4) AS first_mark,
            coalesce((SELECT max(mark) FROM {TALLIES} AND mark >= $4), $4) AS last_mark)
        SELECT (SELECT count(*) FROM {tasks} AND updated >= $4 AND updated < first_mark)
            + (SELECT coalesce(sum(tasks), 0) FROM {TALLIES} AND mark > first_mark{in_state})
            + (SELECT count(*) FROM {tasks} AND updated >= last_mark)
        FROM marks
    """
    if scope.context_id:
        return by_tallies
    everything = f"""
        SELECT coalesce(sum(tasks), 0) FROM a2awire_counts
        WHERE tenant = $1 AND caller = $2{in_state}
    """
    if not query.since:
        return everything
    # A time often excludes only a few tasks, or none. They are taken in the order of the index,
    # or PostgreSQL might gather them all before it stops.
    older = f"SELECT 1 FROM {tasks} AND updated < $4 ORDER BY updated DESC LIMIT {_FEW_EXCLUDED}"
    return f"""
        SELECT CASE WHEN few < {_FEW_EXCLUDED} THEN ({everything}) - few ELSE ({by_tallies}) END
        FROM (SELECT count(*) AS few FROM ({older}) older) excluded
    """

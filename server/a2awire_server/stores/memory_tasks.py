"""What the memory store keeps of a task, and the indexes by which it finds tasks."""

import heapq
from bisect import bisect_left, insort
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice, takewhile
from operator import attrgetter

from a2awire_protocol.lifecycle import PAUSED, RUNNING, TRANSITIONS
from a2awire_server.stores import rules
from a2awire_server.stores.model import (
    ListedTask,
    Owner,
    Query,
    Queue,
    RunState,
    SealedConfig,
    WebhookClaim,
)

Position = tuple[int, str]  # (updated, task id)
_position_of = attrgetter("position")


@dataclass(slots=True, eq=False)
class Cursor:
    """A webhook, and how far into its task's log it has got."""

    hook: SealedConfig
    delivered: int
    failures: int = 0
    due: float = 0
    holder: str = ""
    error: str | None = None
    failed_at: float | None = None
    given_up: int | None = None

    def update(self, claim: WebhookClaim, due: float) -> None:
        self.delivered, self.failures, self.due = claim.delivered, claim.failures, due
        if claim.error is not None:
            self.error, self.failed_at = claim.error, claim.failed_at
        if self.given_up is None:
            self.given_up = claim.given_up


@dataclass(slots=True, eq=False)
class Entry:
    """A task; or, with no records, a direct reply that is kept for the dedupe window."""

    owner: Owner
    context_id: str
    position: Position
    records: list[bytes]
    seq: int = 0
    state: int = 0
    agent: str = ""
    attempt: str = ""
    run: RunState = RunState.DONE
    due: float | None = None
    posted: int = 0
    cost: int = 0
    checkpoint: bytes | None = None  # or the direct reply
    inbox: list[tuple[int, bytes]] | None = None
    send_keys: list[bytes] | None = None
    cursors: dict[str, Cursor] | None = None

    @property
    def id(self) -> str:
        return self.position[1]

    def undelivered(self) -> int:
        if not self.cursors:
            return 0
        return sum(self.seq - cursor.delivered for cursor in self.cursors.values())


class Listings:
    """Each owner's tasks by state and by context."""

    def __init__(self, tasks: dict[str, Entry]) -> None:
        self._tasks = tasks
        self._working: set[Entry] = set()  # they change often, so are not worth keeping in order
        # The others:
        self._by_state: dict[tuple[Owner, int], list[Position]] = {}  # each in order
        self._by_context: dict[tuple[Owner, str], list[Entry]] = {}  # each in order

    def move(self, task: Entry, state: int, position: Position) -> None:
        if task.state in PAUSED:
            listed = self._by_state[task.owner, task.state]
            del listed[bisect_left(listed, task.position)]
            neighbors = self._by_context[task.owner, task.context_id]
            del neighbors[bisect_left(neighbors, task.position, key=_position_of)]
        task.state, task.position = state, position
        if state in RUNNING:
            self._working.add(task)
            return
        self._working.discard(task)
        insort(
            self._by_context.setdefault((task.owner, task.context_id), []), task, key=_position_of
        )
        listed = self._by_state.setdefault((task.owner, state), [])
        if listed and listed[-1] > position:
            insort(listed, position)
        else:
            listed.append(position)

    def remove(self, dropped: list[Entry]) -> None:
        """Takes out finished tasks that have left the store."""
        newest: dict[tuple[Owner, int], Position] = {}
        for task in dropped:
            key = task.owner, task.state
            newest[key] = max(task.position, newest.get(key, task.position))
        for key, position in newest.items():
            listed = self._by_state[key]
            end = bisect_left(listed, position) + 1
            listed[:end] = [kept for kept in listed[:end] if kept[1] in self._tasks]
        for context in {(task.owner, task.context_id) for task in dropped}:
            if kept := [task for task in self._by_context.pop(context) if task.id in self._tasks]:
                self._by_context[context] = kept
        for owner in {owner for owner, _ in newest}:
            for state in TRANSITIONS:
                if self._by_state.get((owner, state)) == []:
                    del self._by_state[owner, state]

    def groups(self) -> Iterator[tuple[Owner, int, list[Position]]]:
        """Every task, in ordered lists of one owner and state."""
        for (owner, state), listed in self._by_state.items():
            yield owner, state, listed
        for task in self._working:
            yield task.owner, task.state, [task.position]

    def page(self, owner: Owner, query: Query) -> tuple[list[ListedTask], int]:
        found, total = (self._in_context if query.context_id else self._in_states)(owner, query)
        page = islice(found, query.limit)
        return [ListedTask(*position, self._tasks[position[1]].cost) for position in page], total

    def _in_states(self, owner: Owner, query: Query) -> tuple[Iterator[Position], int]:
        states = [query.state] if query.state else list(TRANSITIONS)
        working = [task for task in self._working if task.owner == owner and task.state in states]
        lists = [self._by_state.get((owner, state), []) for state in states]
        lists.append(sorted(map(_position_of, working)))
        total, runs = 0, []
        for listed in lists:
            start = 0 if query.since is None else bisect_left(listed, (query.since, ""))
            total += len(listed) - start
            runs.append(newest_first(listed, query.before, start))
        return heapq.merge(*runs, reverse=True), total

    def _in_context(self, owner: Owner, query: Query) -> tuple[Iterator[Position], int]:
        whose = owner, query.context_id
        working = [task for task in self._working if (task.owner, task.context_id) == whose]
        lists = self._by_context.get(whose, []), sorted(working, key=_position_of)
        runs, totals = zip(*(_matches_in(tasks, query) for tasks in lists), strict=True)
        return heapq.merge(*runs, reverse=True), sum(totals)


def _matches_in(tasks: list[Entry], query: Query) -> tuple[Iterator[Position], int]:
    """Newest first from the page's start, and how many there are over all pages."""
    start = bisect_left(tasks, (query.since or 0, ""), key=_position_of)
    end = bisect_left(tasks, query.before, key=_position_of) if query.before else len(tasks)

    def matches(below: int) -> Iterator[Position]:
        chosen = map(tasks.__getitem__, range(below - 1, start - 1, -1))
        return (task.position for task in chosen if query.state in (0, task.state))

    return matches(end), sum(1 for _ in matches(len(tasks))) if query.state else len(tasks) - start


def newest_first(
    listed: list[Position], before: Position | None, start: int = 0
) -> Iterator[Position]:
    end = bisect_left(listed, before) if before else len(listed)
    return map(listed.__getitem__, range(end - 1, start - 1, -1))


class Timetable:
    """The tasks that have a time at which they are due, by queue."""

    def __init__(self) -> None:
        self._leased: set[Entry] = set()  # unordered, since every commit changes their times
        self._queues: dict[Queue, list[tuple[float, str]]] = {}

    def set(self, task: Entry, agent: str, run: RunState, due: float | None) -> None:
        if task.run is rules.RUNNING:
            self._leased.discard(task)
        elif task.due is not None:
            listed = self._queues[_queue_of(task)]
            del listed[bisect_left(listed, (task.due, task.id))]
        task.agent, task.run, task.due = agent, run, due
        if run is rules.RUNNING:
            self._leased.add(task)
        elif due is not None:
            insort(self._queues.setdefault(_queue_of(task), []), (due, task.id))

    def in_order(self, queue: Queue) -> list[tuple[float, str]]:
        if queue.run is not rules.RUNNING:
            return self._queues.get(queue, [])
        return sorted((t.due or 0, t.id) for t in self._leased if _queue_of(t) == queue)

    def due_by(self, queue: Queue, time: float) -> Iterator[str]:
        return (id for _, id in takewhile(lambda each: each[0] <= time, self.in_order(queue)))

    def agents(self) -> list[tuple[str, str]]:
        queues = [queue for queue, listed in self._queues.items() if listed]
        return sorted({queue[:2] for queue in (*queues, *map(_queue_of, self._leased))})


def _queue_of(task: Entry) -> Queue:
    return Queue(task.agent, task.owner.tenant, task.run)

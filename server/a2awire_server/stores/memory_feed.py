"""The memory store's feed."""

from bisect import bisect_right
from collections import deque
from collections.abc import Container, Mapping
from itertools import islice
from operator import itemgetter

from a2awire_server.stores.memory_tasks import Entry
from a2awire_server.stores.model import Feed, Move

Moves = tuple[tuple[int, int], ...]  # as in a Change

# The feed is outside the budget. At this rate its newest entries add about a thirtieth to it.
_BUDGET_PER_CHANGE = 8192


class MemoryFeed:
    """It has an item for each change: the position before its moves, its task's id, and those."""

    def __init__(self, budget: int) -> None:
        self._items: deque[tuple[int, str, Moves]] = deque(maxlen=budget // _BUDGET_PER_CHANGE + 1)
        self._newest = 0

    def add(self, task_id: str, moves: Moves) -> None:
        self._items.append((self._newest, task_id, moves))
        self._newest += len(moves)

    def drop_until(self, time: int) -> None:
        while self._items and self._items[0][2][0][1] <= time:
            self._items.popleft()

    def forget_all_but(self, task_ids: Container[str]) -> None:
        kept = ((before, id if id in task_ids else "", moves) for before, id, moves in self._items)
        self._items = deque(kept, self._items.maxlen)

    def read(self, after: int, limit: int, tasks: Mapping[str, Entry]) -> Feed:
        items = self._items
        start = max(bisect_right(items, after, key=itemgetter(0)) - 1, 0)
        found = (
            Move(position, task_id, *move, task.owner, task.context_id, task.agent)
            if (task := tasks.get(task_id))
            else Move(position, "", *move)
            for before, task_id, moves in islice(items, start, None)
            for position, move in enumerate(moves, before + 1)
            if position > after
        )
        return Feed(list(islice(found, limit)), items[0][0] if items else self._newest)

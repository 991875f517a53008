"""Claims the tasks that are due: at a timer, for an inbox item, or because their server died."""

import asyncio
import contextlib
import logging
from collections.abc import Mapping

from a2awire_server.authoring.agent import Agent
from a2awire_server.engine.attempt import QUEUED, Attempt
from a2awire_server.engine.parts import Parts
from a2awire_server.engine.takeover import Takeover
from a2awire_server.runtime.loops import start_loop
from a2awire_server.stores.base import StoreError
from a2awire_server.stores.model import Queue, RunState

log = logging.getLogger("a2awire.engine")

POLL_SECONDS = 0.5
_AT_ONCE = 128
# With every slot taken, each round still queues this many whose wait has ended. Otherwise a steady
# stream of new calls would keep them waiting for ever.
_SHARE_WHEN_FULL = 16
_SLOTLESS = (RunState.URGENT, RunState.RUNNING)
_IN_ORDER = (*_SLOTLESS, RunState.WAITING, RunState.READY)


class Scheduler:
    """It looks at the store when it is kicked, at the next timer, and twice a second."""

    def __init__(self, parts: Parts, takeover: Takeover, agents: Mapping[str, Agent]) -> None:
        self.queues = [
            Queue(name, tenant, run)
            for run in _IN_ORDER
            for tenant, agent in agents.items()
            for name in agent.names
        ]
        self.loops: list[asyncio.Task[None]] = []
        self.is_claiming = False
        self._parts = parts
        self._takeover = takeover
        self._agents = agents
        self._store = parts.committer.store
        self._kicked = asyncio.Event()
        self._strangers: set[tuple[str, str]] = set()

    async def start(self) -> None:
        """Deals with what the last server left before any call is taken."""
        while await self.round(_SLOTLESS) == 0:
            pass
        await self.report_strangers()
        self.loops.append(start_loop(self._run()))

    async def stopped(self) -> None:
        """At a drain its last round is let end, or what that claims would wait out a lease."""
        self.kick()
        await asyncio.wait(self.loops)

    def kick(self) -> None:
        self._kicked.set()

    def expect(self, attempt: Attempt) -> None:
        """Hears of each attempt that ends, since its task may be due before the next look."""
        soon = attempt.delay is not None and attempt.delay < 2 * POLL_SECONDS
        if soon or attempt.run_state is RunState.URGENT or attempt.live.inbox:
            self.kick()

    async def _run(self) -> None:
        while not self._parts.draining:
            self._kicked.clear()
            pause = POLL_SECONDS
            with contextlib.suppress(StoreError):  # which the store has logged
                pause = await self.round(_IN_ORDER)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(pause):
                    await self._kicked.wait()

    async def round(self, states: tuple[RunState, ...]) -> float:
        """Gives the seconds after which another round may find something."""
        # An outage expires every lease, so the other replicas get time to renew theirs.
        calm = self._store.seconds_since_fault() > self._parts.settings.lease
        queues = [q for q in self.queues if q.run in states and (calm or q.run != RunState.RUNNING)]
        pause = POLL_SECONDS
        for queue, seconds in zip(queues, await self._store.next_due(queues), strict=True):
            if seconds is not None and seconds > 0:
                pause = min(pause, seconds)
            elif seconds is not None and await self._claim(queue):
                pause = 0
        return pause

    async def _claim(self, queue: Queue) -> bool:
        """Whether there may be more to take at once."""
        capacity, settings = self._parts.capacity, self._parts.settings
        room = _AT_ONCE if queue.run in _SLOTLESS else settings.max_running - capacity.load
        limit = min(room, _AT_ONCE)
        if room <= 0:
            capacity.on_room.add(self._kick_if_room)
            if queue.run is RunState.READY or len(capacity.queued) > settings.max_queued:
                return False
            limit = _SHARE_WHEN_FULL
        # This process's own tasks: those that it has offered to others, or is late to renew.
        attempts = self._parts.committer.attempts
        own = {a.live.id for a in attempts if queue.run is RunState.RUNNING or a.phase is QUEUED}
        token = next(self._parts.committer.tokens)
        agent, self.is_claiming = self._agents[queue.tenant], True
        try:
            # While memory is over its limit, no large task is claimed.
            large = int(capacity.memory.total <= capacity.memory.limit)
            claimed = await self._store.claim(queue, token, limit, own, large)
            await asyncio.gather(
                *(self._takeover.take(agent, owner, id, token, queue.run) for owner, id in claimed)
            )
        finally:
            self.is_claiming = False
        return bool(claimed) and room > 0

    def _kick_if_room(self) -> None:
        capacity = self._parts.capacity
        if capacity.load < self._parts.settings.max_running:
            self.kick()
        else:
            asyncio.get_running_loop().call_soon(capacity.on_room.add, self._kick_if_room)

    async def report_strangers(self) -> None:
        """Logs, once for each, the agents that are not served here and whose tasks are overdue."""
        served = {queue[:2] for queue in self.queues}
        others = [pair for pair in await self._store.scheduled_agents() if pair not in served]
        queues = [Queue(*pair, run) for pair in others for run in _IN_ORDER]
        due = zip(queues, await self._store.next_due(queues), strict=True)
        overdue = {q[:2] for q, seconds in due if seconds is not None and seconds < -POLL_SECONDS}
        for name, tenant in sorted(overdue - self._strangers):
            log.warning(
                "the store has tasks of the agent %r%s that no server is running. This server does "
                "not serve that agent; if it was renamed, add former_names=[%r] to its @agent.",
                *(name, f" at the tenant {tenant!r}" if tenant else "", name),
            )
        self._strangers = overdue

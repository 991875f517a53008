"""Decides, from its log alone, what a task that has just been claimed needs."""

import contextlib
import logging
from collections.abc import Awaitable, Callable

from a2awire_protocol import A2AError, TaskNotFound
from a2awire_protocol.lifecycle import (
    AUTH_REQUIRED,
    CANCELED,
    PAUSED,
    RUNNING,
    TERMINAL,
    WORKING,
)
from a2awire_server.authoring.agent import Agent
from a2awire_server.authoring.host import Reason
from a2awire_server.authoring.messages import agent_message
from a2awire_server.authoring.turn import Turn
from a2awire_server.engine.attempt import Attempt
from a2awire_server.engine.checkpoint import Checkpoint
from a2awire_server.engine.errors import CUT_OFF, Damaged
from a2awire_server.engine.idling import rest_on
from a2awire_server.engine.live import LiveTask
from a2awire_server.engine.mail import take_mail
from a2awire_server.engine.parts import Parts
from a2awire_server.engine.replay import Replay
from a2awire_server.engine.runner import Runner
from a2awire_server.runtime.functions import awaitable
from a2awire_server.runtime.logs import current_task_id
from a2awire_server.stores.base import StoreError
from a2awire_server.stores.model import LogRange, Outcome, Owner, RunState

log = logging.getLogger("a2awire.engine")

# A task that cannot be read is tried again after this long, perhaps by a later release.
_SET_ASIDE_SECONDS = 600
# A function that changes its state and then crashes its server always seems to make progress.
_MOST_CRASHES_IN_A_TURN = 100
# Children that are out of reach are tried again after a tenth of the time since their parent ended.
_SOONEST_RETRY_SECONDS, _LATEST_RETRY_SECONDS, _GIVE_UP_SECONDS = 0.25, 600, 7 * 86400


class Takeover:
    """If it fails halfway, the claim's lease runs out and the task is claimed again."""

    def __init__(self, parts: Parts, runner: Runner) -> None:
        self._parts = parts
        self._runner = runner
        self._committer = parts.committer

    async def take(
        self, agent: Agent, owner: Owner, task_id: str, token: str, was: RunState
    ) -> None:
        attempt = None
        try:
            live = await self._committer.open(owner, task_id)
            if await self._is_taken_here(live):
                return
            attempt = self._committer.begin(live, agent.name, token)
            await self._decide(agent, attempt, was)
            await attempt.committed()
        except TaskNotFound:
            pass
        except Exception as error:
            await self._give_up(task_id, token, attempt, error)

    async def _give_up(
        self, task_id: str, token: str, attempt: Attempt | None, error: Exception
    ) -> None:
        if attempt:
            self._committer.end(attempt, Outcome.UNKNOWN)
        if not isinstance(error, A2AError):
            log.error("task %s cannot be taken up, and is set aside", task_id, exc_info=error)
        if isinstance(error, Damaged) or not isinstance(error, A2AError):
            with contextlib.suppress(StoreError):
                await self._committer.store.lease([(task_id, token)], _SET_ASIDE_SECONDS)

    def _in_background(self, attempt: Attempt, work: Callable[[], Awaitable[None]]) -> None:
        """For work that calls other agents. An attempt that it left open would stay for ever."""

        async def guarded() -> None:
            try:
                await work()
            except Exception as error:
                await self._give_up(attempt.live.id, attempt.token, attempt, error)

        self._parts.capacity.background(guarded())

    async def _is_taken_here(self, live: LiveTask) -> bool:
        """A call to this process may have opened the task at the moment of the claim.

        Only the store knows which came last, so the other attempt commits to find out.
        """
        while rival := live.attempt:
            if rival.is_open:
                rival.change()
            outcome = await rival.committed()
            if outcome is Outcome.UNKNOWN:
                raise StoreError
            if outcome is Outcome.STORED and live.attempt is rival:
                return True
            await self._committer.sync(live)
        return False

    async def _decide(self, agent: Agent, attempt: Attempt, was: RunState) -> None:
        ledger, parts = attempt.ledger, self._parts
        rest = ledger.rest
        if attempt.state in TERMINAL:
            is_retry = was is RunState.WAITING
            self._in_background(attempt, lambda: self._clean_up(agent, attempt, is_retry))
        elif attempt.state in PAUSED and not ledger.question:
            self._between_turns(agent, attempt)
        elif not agent.resume:
            attempt.fail(CUT_OFF)
        elif parts.draining:
            attempt.close(RunState.URGENT)
        elif rest is None and (
            ledger.crashes >= parts.settings.resume_attempts
            or ledger.all_crashes >= _MOST_CRASHES_IN_A_TURN
        ):
            times = ledger.all_crashes + 1
            attempt.fail(f"The server stopped {times} times while this task was running.")
        elif was is RunState.WAITING and rest and "until" in rest and not self._is_due(attempt):
            self._in_background(attempt, lambda: self._look_at_children(agent, attempt))
        else:
            await self._rerun(agent, attempt)

    def _is_due(self, attempt: Attempt) -> bool:
        assert attempt.ledger.rest
        until = attempt.ledger.rest["until"]
        return bool(attempt.live.inbox) or (until is not None and until <= self._parts.now())

    def _seconds_in_state(self, live: LiveTask) -> float:
        return self._parts.now() - live.fold.task.status.timestamp.ToMilliseconds() / 1000

    def _between_turns(self, agent: Agent, attempt: Attempt) -> None:
        limit, paused_for = self._parts.settings.pause_timeout, self._seconds_in_state(attempt.live)
        take_mail(attempt)
        if attempt.state == AUTH_REQUIRED and attempt.ledger.resume_kept:
            if self._parts.draining:
                attempt.close(RunState.URGENT)
            else:
                self._runner.start_with_no_message(agent, attempt)
        elif limit and paused_for >= limit:
            attempt.fail(f"No answer came within this server's limit of {limit:g} s.")
        else:
            attempt.close(RunState.WAITING, limit and limit - paused_for)

    async def _look_at_children(self, agent: Agent, attempt: Attempt) -> None:
        rest = attempt.ledger.rest
        assert rest
        if await self._parts.delegator.has_news(agent, rest["children"]):
            await self._rerun(agent, attempt)
        elif attempt.is_open:
            rest_on(attempt, rest, self._parts)

    async def _rerun(self, agent: Agent, attempt: Attempt) -> None:
        live, ledger = attempt.live, attempt.ledger
        records = list(live.first_read)
        if len(records) < attempt.seq:
            [whole] = await self._committer.store.read([LogRange(live.owner, live.id)])
            records = whole.records[: attempt.seq] if whole else []
        saved = Checkpoint.load(live.checkpoint, ledger.turn)
        replay = await Replay.of(records, ledger, saved)
        if not attempt.is_open:
            return  # it was canceled meanwhile
        if self._parts.draining:
            attempt.close(RunState.URGENT)
            return
        crashed = ledger.rest is None
        reason: Reason = ledger.rest["reason"] if ledger.rest else "recovery"
        run = self._runner.for_stored(agent, attempt, reason, live.checkpoint)
        run.replay, run.time_used = replay, ledger.time_used
        if crashed:
            log.warning("task %s lost its server; running it again", live.id)
        attempt.write({"is": "run", "crashed": crashed, "at": self._parts.now_as_recorded()})
        take_mail(attempt)
        if reason == "recovery" and attempt.state in RUNNING:
            attempt.set_status(WORKING, agent_message("Resuming after a server restart."))
        self._runner.start(attempt, run)

    async def _clean_up(self, agent: Agent, attempt: Attempt, is_retry: bool) -> None:
        """What a finished task still owes: `on_cancel`, and a cancel to each open child."""
        live, ledger = attempt.live, attempt.ledger
        current_task_id.set(live.id)
        rest = ledger.rest
        has_run = rest and (ledger.turn or rest["reason"] != "message")
        tells = agent.on_cancel_function and live.state == CANCELED and has_run and not is_retry
        if tells:
            attempt.change()  # to learn whether the claim still stands
            if await attempt.stored() is not Outcome.STORED:
                return
        settled = await self._parts.delegator.cancel(agent, list(ledger.children.values()))
        if tells:
            await self._tell_of_cancel(agent, attempt)
        waited = self._seconds_in_state(live)
        if not attempt.is_open:
            return
        if settled or waited > _GIVE_UP_SECONDS:
            if not settled:
                log.error("gave up canceling the children of task %s", live.id)
            attempt.close(RunState.DONE)
        else:
            delay = min(max(waited / 10, _SOONEST_RETRY_SECONDS), _LATEST_RETRY_SECONDS)
            attempt.close(RunState.WAITING, delay)

    async def _tell_of_cancel(self, agent: Agent, attempt: Attempt) -> None:
        assert agent.on_cancel_function
        run = self._runner.for_stored(agent, attempt, "message", attempt.live.checkpoint)
        run.live, run.stop_reason = attempt.live, "canceled"
        try:
            await awaitable(agent.on_cancel_function)(Turn(run))
        except (Exception, SystemExit):
            log.exception("the agent's on_cancel function raised an exception")

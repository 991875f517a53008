"""The one place where a turn starts, whatever the reason, and where each ends in a state."""

import asyncio
import contextvars
import logging
import secrets
import traceback
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from typing import Any

from a2awire_protocol import InvalidArgument, Message
from a2awire_protocol.lifecycle import (
    AUTH_REQUIRED,
    CANCELED,
    COMPLETED,
    FAILED,
    PAUSED,
    SUBMITTED,
    TERMINAL,
    WORKING,
    State,
)
from a2awire_server.authoring.agent import Agent
from a2awire_server.authoring.endings import Ending, Failed
from a2awire_server.authoring.errors import TurnError, WaitTimedOut
from a2awire_server.authoring.host import Reason, StopReason
from a2awire_server.authoring.messages import agent_message
from a2awire_server.authoring.turn import Turn
from a2awire_server.engine import callers
from a2awire_server.engine.attempt import OPENING, QUEUED, RUNNING, Attempt, Staged
from a2awire_server.engine.branches import current_branches
from a2awire_server.engine.capacity import size_of_run
from a2awire_server.engine.checkpoint import Checkpoint
from a2awire_server.engine.live import LiveTask
from a2awire_server.engine.mail import take_mail
from a2awire_server.engine.output import current_step
from a2awire_server.engine.parts import Parts
from a2awire_server.engine.records import Record
from a2awire_server.engine.results import emit_result
from a2awire_server.engine.run import Run
from a2awire_server.engine.saving import (
    count_from_checkpoint,
    dump_checkpoint,
    has_anything_to_keep,
)
from a2awire_server.limits.weights import weigh
from a2awire_server.runtime.logs import current_task_id
from a2awire_server.security.call import Call
from a2awire_server.stores.model import Owner, RunState

log = logging.getLogger("a2awire.agent")

_LONGEST_TRACEBACK = 16_000


class Runner:
    """`start` stages a turn's first change. Its function is called once that is stored."""

    def __init__(self, parts: Parts) -> None:
        self.runs: dict[Attempt, Run] = {}
        self.observe: Callable[[Attempt, Call], AbstractContextManager[None]] | None = None
        self._parts = parts
        self._capacity = parts.capacity
        self._memory = parts.capacity.memory
        self._loop = asyncio.get_running_loop()
        # The calls of messages in inboxes, by attempt, for as long as this process has them.
        self._mail_calls: dict[Attempt, dict[str, Call]] = {}
        parts.committer.on_start = self._on_start
        parts.committer.on_mail = self._on_mail

    def for_stored(
        self, agent: Agent, attempt: Attempt, reason: Reason, stored: bytes | None
    ) -> Run:
        """A run of the turn that the attempt's ledger is in. `stored` is its checkpoint."""
        ledger, live = attempt.ledger, attempt.live
        saved = Checkpoint.load(stored, ledger.turn)
        message = live.message(ledger.message)
        return self.for_recalled(agent, live.owner, ledger.call, message, saved, reason)

    def for_recalled(
        self,
        agent: Agent,
        owner: Owner,
        described: Record | None,
        message: Message,
        saved: Checkpoint,
        reason: Reason,
    ) -> Run:
        """A run whose call is over, and is known only as the log has `described` it."""
        call, request = callers.recall(described, owner, message, saved.extensions)
        call.account = self._memory.account(owner.caller)
        size = size_of_run(weigh(request, request.SerializeToString()))
        return Run(self._parts, agent, call, request, saved, reason, size)

    def keep_call(self, attempt: Attempt, message: Message, call: Call) -> None:
        """So that a turn on this message, if one comes, has its headers."""
        calls = self._mail_calls.setdefault(attempt, {})
        calls[message.message_id] = call
        if len(calls) > self._parts.settings.max_unread:
            del calls[next(iter(calls))]

    def start(self, attempt: Attempt, run: Run) -> Staged:
        """Gives the change after which the function is called."""
        run.attach(attempt)
        run.context = contextvars.copy_context()
        self.runs[attempt] = run
        self._capacity.hold(run.call.account, run.size)
        change = attempt.change()
        change.starts = True
        return change

    def start_with_no_message(self, agent: Agent, attempt: Attempt) -> None:
        """Ends a pause, and calls the function again on the caller's last message."""
        attempt.write({"is": "turn", "reason": "resume", "about": attempt.ledger.message})
        attempt.set_status(WORKING)
        self.start(attempt, self.for_stored(agent, attempt, "resume", attempt.live.checkpoint))

    def _on_start(self, attempt: Attempt) -> None:
        run = self.runs[attempt]
        if run.over:
            return
        if attempt.live.inbox:
            self._on_mail(attempt)
        if self._capacity.take_slot(run):
            self._launch(attempt, run)
            return
        attempt.enter(QUEUED)
        self._capacity.enqueue(run, self._on_slot)
        # After a crash, or at a cancel, the record tells that no function was running.
        if run.agent.resume or attempt.state != SUBMITTED:
            attempt.write({"is": "rest", "reason": run.reason})
        if run.agent.resume and self._parts.committer.store.shared:
            attempt.run_state = RunState.READY

    def _on_slot(self, run: Run) -> None:
        attempt = run.attempt
        assert attempt
        if attempt.has_ledger and attempt.ledger.rest:
            attempt.enter(OPENING)
            attempt.run_state = RunState.RUNNING
            attempt.write({"is": "run"})
            attempt.change().starts = True
        else:
            self._launch(attempt, run)

    def _launch(self, attempt: Attempt, run: Run) -> None:
        attempt.enter(RUNNING)
        work = (self._call_observed if self.observe else self._call)(attempt, run)
        # Not through the loop's task factory, which might start it before this has returned.
        run.work = asyncio.Task(work, loop=self._loop, name=attempt.live.id, context=run.context)

    def _on_mail(self, attempt: Attempt) -> None:
        run = self.runs.get(attempt)
        if run is None or run.over or not attempt.owns:
            return  # the store will have the task claimed again when this attempt lets go
        if run.has_calls and run.calls.idling.put_away_if_due():
            return
        for key in take_mail(attempt):
            if run.has_calls:
                run.calls.idling.wake(key)

    def on_end(self, attempt: Attempt) -> None:
        if self._mail_calls:
            self._mail_calls.pop(attempt, None)
        if run := self.runs.pop(attempt, None):
            if not run.over:
                run.stop(_why_stopped(attempt.live, run.agent))
            self._let_go(run)

    def _let_go(self, run: Run) -> None:
        if run.has_calls:
            self._capacity.end_waiting(run)
        if run.work is None and run in self._capacity.running:  # it has a slot, and never began
            self._capacity.free_slot(run)
        self._capacity.release(run.call.account, run.size)
        run.finish()

    async def _call_observed(self, attempt: Attempt, run: Run) -> None:
        assert self.observe
        with self.observe(attempt, run.call):
            await self._call(attempt, run)

    async def _call(self, attempt: Attempt, run: Run) -> None:
        run.begun, agent = True, run.agent
        current_task_id.set(attempt.live.id)
        if agent.resume:
            run.branches = set()
            current_branches.set(run.branches)
            current_step.set(None)  # its request may have come from inside another task's step
        try:
            try:
                if run.over:
                    return  # it was stopped before it began
                if attempt.state == SUBMITTED:
                    attempt.set_status(WORKING)
                run.run_deadline()
                if run.failure:
                    raise run.failure
                if self._memory.total > self._memory.limit:  # output, once made, cannot be refused
                    await self._memory.wait_for_room(run.call.account, 0)
                arguments = _typed_input(run) if agent.input else ()
                result = await agent.call(run.turn or Turn(run), *arguments)
                if pause := emit_result(result, run.emit):
                    await pause
                state, words = COMPLETED, None
            except BaseException as raised:
                if (ending := _ending_in(raised)) is None:
                    raise
                state, words = ending
            if agent.inbox and state == COMPLETED and await self._has_unread(run):
                self._go_on_to_unread(attempt, run, words)
            elif not run.over:
                self._conclude(attempt, run, state, words)
        except BaseException as error:  # also SystemExit, or a cancel that was not ours
            if not run.over:
                run.end()
                attempt.finish(FAILED, _failure_message(attempt, error))
            elif isinstance(error, Exception):
                log.warning("the agent raised an exception after its turn was over", exc_info=error)
        finally:
            run.work = None
            self._capacity.free_slot(run)

    def _conclude(self, attempt: Attempt, run: Run, state: State, words: Message | None) -> None:
        if attempt.has_ledger:  # or it has neither asked, nor run before
            attempt.withdraw_question()
            run.output.finish()
        if words:
            run.check_room(words.ByteSize())
        if state in PAUSED:
            if has_anything_to_keep(run, attempt):
                attempt.change().checkpoint = dump_checkpoint(run, attempt)
            attempt.set_status(state, words)
            if state == AUTH_REQUIRED and attempt.has_ledger and attempt.ledger.resume_kept:
                attempt.close(RunState.URGENT)
            else:
                attempt.close(RunState.WAITING, self._parts.settings.pause_timeout)
        else:
            attempt.finish(state, words)
        run.end()

    async def _has_unread(self, run: Run) -> bool:
        if run.over or not (run.attempt and run.attempt.has_ledger):
            return False
        count_from_checkpoint(run)
        if not run.mailbox.unread():
            return False
        await run.attempt.stored()  # so that the message is in the task
        return not run.over

    def _go_on_to_unread(self, attempt: Attempt, run: Run, words: Message | None) -> None:
        first, *others = run.mailbox.unread()
        attempt.withdraw_question()
        run.output.finish()
        if words:
            run.output.progress(words, None)
        attempt.change().checkpoint = stored = dump_checkpoint(run, attempt)
        turn = {"is": "turn", "reason": "message", "about": first["message"], "unread": others}
        attempt.write(turn)
        attempt.write({"is": "call", **first["call"]})
        following = self.for_stored(run.agent, attempt, "message", stored)
        calls = self._mail_calls.get(attempt, {})
        following.call = calls.pop(following.request.message.message_id, following.call)
        run.end()
        attempt.enter(OPENING)
        self.start(attempt, following)
        self._let_go(run)


def _typed_input(run: Run) -> tuple[Any, ...]:
    """From the turn's message; or, if that is only an answer, from the task's first."""
    if run.typed_input is not None:
        return run.typed_input
    assert run.agent.input and run.live
    with suppress(InvalidArgument):
        return (run.agent.input.read(run.request.message),)
    return (run.agent.input.read(run.live.message(0)),)


def _why_stopped(live: LiveTask, agent: Agent) -> StopReason:
    """For a function whose attempt has lost its task."""
    if live.state == CANCELED:
        return "canceled"
    return "suspended" if agent.resume and live.state not in TERMINAL else "deadline"


def _innermost(raised: BaseException) -> BaseException:
    # A TaskGroup wraps whatever is raised inside it. Of several that end the task, the first does.
    while isinstance(raised, BaseExceptionGroup) and (
        len(raised.exceptions) == 1 or raised.split((Ending, TurnError))[1] is None
    ):
        raised = raised.exceptions[0]
    return raised


def _ending_in(raised: BaseException) -> tuple[State, Message | None] | None:
    """Not the exception itself: in a local, it would make a cycle that keeps the task in memory."""
    found = _innermost(raised)
    return (found.state, found.message) if isinstance(found, Ending) else None


def _failure_message(attempt: Attempt, error: BaseException) -> Message | None:
    if isinstance(error, Failed):
        return error.message
    if isinstance(found := _innermost(error), WaitTimedOut):  # which is no fault of the agent's
        log.warning("task %s failed: %s", attempt.live.id, found)
        return agent_message(found.public)
    reference = secrets.token_hex(6)
    log.error("the agent raised an exception (reference %s)", reference, exc_info=error)
    lines = "".join(traceback.format_exception(error))[-_LONGEST_TRACEBACK:]
    failure: Record = {"is": "failure", "reference": reference}
    attempt.write(failure | {"traceback": lines.encode(errors="replace").decode()})
    reason = found.public if isinstance(found, TurnError) else "The agent failed unexpectedly."
    return agent_message(f"{reason} Reference: {reference}")

"""Takes in a message: as a new task, an answer, a direct reply, or a repeat of one of those."""

import asyncio
import hashlib
from collections.abc import Callable
from dataclasses import dataclass

from a2awire_protocol import (
    A2AError,
    InvalidArgument,
    Message,
    SendMessageRequest,
    StreamResponse,
    TooLarge,
    Unavailable,
    UnsupportedOperation,
    state_name,
)
from a2awire_protocol.lifecycle import RUNNING, TERMINAL, WORKING
from a2awire_server.agent import Agent, Function
from a2awire_server.call import Call
from a2awire_server.engine import functions
from a2awire_server.engine.emitter import Emitter
from a2awire_server.engine.journal import Journal
from a2awire_server.engine.live import Attempt, LiveTask
from a2awire_server.engine.memo import Memo
from a2awire_server.engine.runner import Job, Runner
from a2awire_server.ids import new_id
from a2awire_server.stores.base import Hook, Outcome, StoreError, store_full
from a2awire_server.turn import Turn
from a2awire_server.words import agent_message

# Strangers share one identity, so among them only an id that is hard to guess marks a repeat.
_UNGUESSABLE_LENGTH = 16


@dataclass(slots=True)
class _Send:
    agent: Agent
    call: Call
    request: SendMessageRequest
    hook: Hook | None
    key: bytes | None
    size: int


class Intake:
    def __init__(self, journal: Journal, runner: Runner) -> None:
        self.closed = False
        self._journal = journal
        self._runner = runner
        self._store = journal.store
        self._settings = journal.store.settings
        self._exposed = self._settings.exposed
        self._greetings: dict[object, asyncio.Task[str | Message]] = {}

    async def accept(
        self, agent: Agent, call: Call, request: SendMessageRequest, hook: Hook | None
    ) -> LiveTask | Message:
        """Returns once the message is stored. The task comes pinned."""
        message = request.message
        wire = message.SerializeToString(deterministic=True)
        key = None
        stranger = self._exposed and not call.caller
        if self._settings.dedupe_window and not (
            stranger and len(message.message_id) < _UNGUESSABLE_LENGTH
        ):
            # Ids have no NUL, so the three pieces cannot run together.
            key = hashlib.sha256("\0".join((*call.owner, "")).encode() + wire).digest()[:16]
        send = _Send(agent, call, request, hook, key, request.ByteSize())
        if message.task_id:
            return await self._answer(send)
        if agent.quick_reply_function is None:
            return await self._create(send, self._new_job(send))
        result = await self._greet_once(send, agent.quick_reply_function)
        return await self._journal.open(call.owner, result) if isinstance(result, str) else result

    def refusal(self, size: int) -> A2AError | None:
        if self.closed:
            return Unavailable("the server is shutting down", retry_after=1)
        return self._runner.refusal(size)

    def _new_job(self, send: _Send) -> Job:
        message = send.request.message
        message.task_id = new_id()
        message.context_id = message.context_id or new_id()
        return self._job(send, Memo())

    def _job(self, send: _Send, memo: Memo) -> Job:
        emitter = Emitter(self._store, memo)
        return Job(send.agent.function, Turn(send.call, send.request, emitter), emitter, send.size)

    async def _earlier(self, send: _Send) -> LiveTask | Message | None:
        """What came of the same send before."""
        sent = await self._store.find_send(send.key) if send.key else None
        if sent and sent.task_id:
            return await self._journal.open(send.call.owner, sent.task_id)
        return Message.FromString(sent.reply) if sent and sent.reply else None

    async def _earlier_or(self, send: _Send, refusal: A2AError) -> LiveTask | Message:
        # A refusal tells the caller that nothing ran, which of a repeat would be untrue.
        earlier = await self._earlier(send)
        if earlier is None:
            raise refusal
        return earlier

    async def _create(self, send: _Send, job: Job) -> LiveTask | Message:
        if refusal := self.refusal(send.size) or self._oversize(send, 0):
            job.emitter.finish()
            return await self._earlier_or(send, refusal)
        message = send.request.message
        live = self._journal.pin(send.call.owner, message.task_id)
        try:
            attempt = self._journal.begin(live, message.context_id)
            attempt.create(message)
            outcome = await self._start(attempt, send, job)
        except BaseException:
            self._journal.unpin(live)
            raise
        if outcome is Outcome.STORED:
            return live
        self._journal.unpin(live)
        if outcome is Outcome.REPEAT:
            return await self._earlier_or(send, StoreError())  # if it expired this instant
        raise refusal_of(outcome)

    def _oversize(self, send: _Send, task_size: int) -> A2AError | None:
        limit = self._settings.max_task_bytes
        if task_size + send.size > limit:
            return TooLarge(f"the message would take its task past the limit of {limit:,} bytes")
        return None

    def _start(self, attempt: Attempt, send: _Send, job: Job) -> "asyncio.Future[Outcome]":
        change, memo = attempt.change(), job.emitter.memo
        change.send_key, change.hook = send.key, send.hook
        if attempt.live.seq or send.call.extensions:
            memo.extensions = sorted(send.call.extensions)
            memo.checkpoint, memo.output, memo.reruns = attempt.seq, "", 0
            change.memo = memo.dump()
        self._runner.schedule(attempt, job)
        return attempt.committed()

    async def _answer(self, send: _Send) -> LiveTask | Message:
        live = await self._journal.open(send.call.owner, send.request.message.task_id)
        try:
            await self._journal.await_claims(live)
            if refusal := self._unanswerable(send, live):
                return await self._earlier_or(send, refusal)
            message = send.request.message
            message.context_id = live.fold.task.context_id
            job = self._job(send, Memo.load(live.memo))
            attempt = self._journal.begin(live)
            attempt.add(StreamResponse(message=message))
            attempt.set_status(WORKING)
            outcome = await self._start(attempt, send, job)
            if outcome in (Outcome.STORED, Outcome.REPEAT):
                live.pins += 1
                return live
            if outcome is not Outcome.CONFLICT:
                raise refusal_of(outcome)
            # Someone else was first. This message answered a question that is now gone.
            lost = UnsupportedOperation(f"task {live.id} was just answered or canceled")
            return await self._earlier_or(send, lost)
        finally:
            self._journal.unpin(live)

    def _unanswerable(self, send: _Send, live: LiveTask) -> A2AError | None:
        if send.request.message.context_id not in ("", live.fold.task.context_id):
            return InvalidArgument.at("message.contextId", "is not the context of that task")
        if live.state in TERMINAL:
            return UnsupportedOperation(
                f"task {live.id} is {state_name(live.state)} and takes no more messages; "
                "send one without a task id to start another"
            )
        if live.state in RUNNING:
            return UnsupportedOperation(
                f"task {live.id} is still running; it takes a message only when it asks for one"
            )
        return self.refusal(send.size) or self._oversize(send, live.size)

    async def _greet_once(self, send: _Send, quick_reply: Function) -> str | Message:
        """In a task of its own, which repeats share, and which outlives a caller that hangs up."""
        key = send.key or object()
        greeting = self._greetings.get(key)
        if greeting is None:
            greeting = self._greetings[key] = asyncio.create_task(self._greet(send, quick_reply))
            greeting.add_done_callback(lambda _: self._greetings.pop(key))
        return await asyncio.shield(greeting)

    async def _greet(self, send: _Send, quick_reply: Function) -> str | Message:
        result = await self._earlier(send)
        if result is None:
            if refusal := self.refusal(send.size):
                raise refusal
            job = self._new_job(send)
            self._runner.hold(send.size)
            try:
                async with asyncio.timeout(self._settings.task_deadline):
                    content = await functions.call(quick_reply, job.turn)
                if content is not None:
                    result = agent_message(*content if isinstance(content, tuple) else [content])
            except (Exception, SystemExit) as error:
                job = job._replace(function=_raiser(error))  # the task that it fails tells of it
            finally:
                self._runner.release(send.size)
            if result is None:
                result = await self._create(send, job)
            else:
                job.emitter.finish()
                result.context_id, result.task_id = send.request.message.context_id, ""
                if send.key:
                    await self._store.save_reply(send.key, result.SerializeToString())
        if isinstance(result, Message):
            return result
        self._journal.unpin(result)
        return result.id


def _raiser(error: BaseException) -> Callable[[Turn], object]:
    async def raise_again(turn: Turn) -> None:
        raise error

    return raise_again


def refusal_of(outcome: Outcome) -> A2AError:
    return store_full() if outcome is Outcome.FULL else StoreError()

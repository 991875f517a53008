"""A run: one call of an agent's function. It is the engine's side of a Turn."""

import asyncio
import contextvars
import logging
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, NoReturn

from google.protobuf.struct_pb2 import Struct

from a2awire_protocol import Message, SendMessageRequest, StreamResponse, Task
from a2awire_protocol.lifecycle import SUBMITTED
from a2awire_server.authoring.agent import Agent
from a2awire_server.authoring.host import Reason, StopReason
from a2awire_server.authoring.messages import chunk_of
from a2awire_server.authoring.shapes import Shape
from a2awire_server.authoring.turn import Turn
from a2awire_server.engine import saving, waits
from a2awire_server.engine.attempt import Attempt
from a2awire_server.engine.branches import Branches
from a2awire_server.engine.calls import Calls, check_name
from a2awire_server.engine.checkpoint import Checkpoint
from a2awire_server.engine.conversation import read_conversation
from a2awire_server.engine.live import LiveTask
from a2awire_server.engine.output import Backpressure, Output, Step, check_room, current_step
from a2awire_server.engine.parts import Parts
from a2awire_server.engine.questions import Questions
from a2awire_server.engine.reading import others_in_context, read_tasks
from a2awire_server.engine.records import key_of
from a2awire_server.engine.refusals import Refusals
from a2awire_server.engine.replay import Replay
from a2awire_server.engine.steps import run_step
from a2awire_server.engine.tokens import LONGEST_TOKEN
from a2awire_server.security.call import Call

log = logging.getLogger("a2awire.agent")


class Run:
    """Made before its task is, since a quick reply and the function share one Turn."""

    output: Output  # once it has an attempt

    def __init__(
        self,
        parts: Parts,
        agent: Agent,
        call: Call,
        request: SendMessageRequest,
        checkpoint: Checkpoint,
        reason: Reason,
        size: int,
    ) -> None:
        self.parts = parts
        self.agent = agent
        self.call = call
        self.request = request
        self.checkpoint = checkpoint
        self.reason = reason
        self.size = size  # of what it holds in memory
        self.attempt: Attempt | None = None
        self.live: LiveTask | None = None
        self.replay: Replay | None = None
        self.turn: Turn | None = None  # only from its quick reply until its function is called
        self.typed_input: tuple[Any, ...] | None = None  # if it has been read already
        self.failure: BaseException | None = None  # raised in place of calling the function
        self.context: contextvars.Context | None = None  # the request's, so that its trace goes on
        self.work: asyncio.Task[None] | None = None
        self.branches: Branches | None = None
        self.has_calls = False  # whether `calls` has been made
        self.begun = self.over = False
        self.stop_reason: StopReason | None = None
        # For an adapter. It is called also if no task comes of the run.
        self.on_finish: Callable[[], object] | None = None
        self.time_used = 0.0  # of its turn's deadline
        self._deadline: asyncio.TimerHandle | None = None
        self._calls: Calls | None = None
        self._questions: Questions | None = None
        self._mailbox: waits.Inbox | None = None
        self._refusals: Refusals | None = None

    # Its life.

    def attach(self, attempt: Attempt) -> None:
        self.attempt, self.live = attempt, attempt.live
        limit = self.parts.settings.max_task_bytes
        self.output = Output(attempt, self.checkpoint, self.replay, limit)

    def run_deadline(self) -> None:
        if seconds := self.parts.settings.task_deadline:
            reason = f"The task ran past this server's deadline of {seconds:g} s."
            loop = asyncio.get_running_loop()
            self._deadline = loop.call_later(seconds - self.time_used, self.fail, reason)
            self.time_used -= loop.time()

    def pause_deadline(self) -> None:
        if self._deadline:
            self._deadline.cancel()
            self._deadline = None
            self.time_used += asyncio.get_running_loop().time()

    def end(self) -> None:
        """From now on the function can add nothing to its task."""
        self.over = True
        if self._deadline:
            self.pause_deadline()
        if self.parts.capacity.queued:
            self.parts.capacity.dequeue(self)
        if self.has_calls:
            self.calls.idling.stop()

    def stop(self, reason: StopReason) -> None:
        """Cancels the function, and leaves the task in the state that it has."""
        if not self.over:
            self.stop_reason = reason
            self.end()
            if self.work and self.begun:  # one that has not begun will find that it is over
                self.work.cancel()

    def fail(self, reason: str) -> None:
        if self.attempt and self.attempt.is_open:
            self.attempt.fail(reason)
            self.stop("deadline")

    def finish(self) -> None:
        """The engine has done with it."""
        self.turn = None
        if self.has_calls:
            # These refer back to the run, and would keep its task in memory until a collection.
            self.has_calls = False
            self._calls = self._questions = self._mailbox = None
        if self.on_finish:
            try:
                self.on_finish()
            except Exception:
                log.exception("unexpected failure at the end of a turn")
            self.on_finish = None

    # The parts that only some functions need.

    @property
    def calls(self) -> Calls:
        if self._calls is None:
            assert self.attempt
            self._calls, self.has_calls = Calls(self, self.attempt), True
        return self._calls

    @property
    def questions(self) -> Questions:
        self._questions = self._questions or Questions(self.calls)
        return self._questions

    @property
    def mailbox(self) -> waits.Inbox:
        self._mailbox = self._mailbox or waits.Inbox(self.calls)
        return self._mailbox

    @property
    def polls(self) -> int:
        return self.calls.polls if self.has_calls else 0

    # What a Turn asks of it.

    @property
    def state(self) -> dict[str, Any]:
        if self.replay:
            self.output.skip_to_checkpoint()
        return self.checkpoint.state

    @state.setter
    def state(self, state: dict[str, Any]) -> None:
        if self.replay:
            self.output.skip_to_checkpoint()
        self.checkpoint.state = state

    def task(self) -> Task:
        if self.live is None or not self.live.seq:
            message = self.request.message
            task = Task(id=message.task_id, context_id=message.context_id)
            task.status.state = SUBMITTED
            return task
        task = self.live.fold.copy(Task())
        if self.replay:
            # A function with no steps or waits may tell from its artifacts how far it had got.
            if not (self.live.ledger.begun or self.live.ledger.ended):
                self.output.skip_to_checkpoint()
            self.output.hide_leftovers(task)
        return task

    def headers(self) -> Mapping[str, str]:
        if self.call.binding:
            return self.call.headers
        ledger = self.attempt and self.attempt.ledger
        recorded = ledger and (ledger.begun or ledger.ended or current_step.get())
        if ledger and (recorded or self.reason == "message"):
            raise RuntimeError(
                "headers are never stored, and this run does not have its call's. Read them inside "
                "a step at the top of the function, so that a rerun gets that step's result."
            )
        return {}

    def resources(self) -> Any:
        if self.agent.lifespan is None:
            raise RuntimeError("turn.resources needs @agent(lifespan=...)")
        return self.parts.resources[self.agent]

    def key(self, name: str) -> str:
        check_name(name)
        holder = self.attempt or self.live
        task_id = (holder and holder.ledger.keys_of) or self.request.message.task_id
        return key_of(task_id, self._turn_start(), name)

    def _turn_start(self) -> int:
        holder = self.attempt or self.live
        return holder.ledger.turn if holder else 0

    def check_room(self, size: int) -> None:
        used = self.attempt.size if self.attempt else 0
        check_room(used + size, self.parts.settings.max_task_bytes)

    def _own_step(self) -> Step | None:
        step = current_step.get()
        return step if step and (self.over or step in self.calls.steps) else None

    async def _may_report(self) -> bool:
        """For a run that has no attempt, or is over. Only a `once` step is let go on."""
        step = self._own_step()
        if self.attempt and step and step.once:
            return self.attempt.is_open
        return await self._refuse()

    async def _refuse(self) -> NoReturn:
        self._refusals = self._refusals or Refusals()
        await self._refusals.refuse(self)

    async def _active_calls(self) -> Calls:
        if self.over or self.attempt is None:
            await self._refuse()
        saving.count_from_checkpoint(self)
        return self.calls

    def emit(self, value: Any, last: bool) -> Backpressure:
        """Emits what the function returned or yielded."""
        if self.over:
            raise asyncio.CancelledError("this turn is over")
        is_token = not last and type(value) is str and len(value) <= LONGEST_TOKEN
        if is_token and (token := self.output.token(value)):
            return self.output.add_token(token)
        content = value if isinstance(value, tuple) else (value,)
        if value is None or not content:
            return None
        return self.output.chunk(chunk_of(content, last, self.check_room), None, yielded=True)

    async def progress(self, message: Message | None, metadata: Struct | None) -> None:
        if (self.over or self.attempt is None) and not await self._may_report():
            return
        if pause := self.output.progress(message, metadata):
            await pause

    async def artifact(self, event: StreamResponse) -> str:
        may = (self.attempt and not self.over) or await self._may_report()
        if may and (pause := self.output.chunk(event, self._own_step(), yielded=False)):
            await pause
        return event.artifact_update.artifact.artifact_id

    async def save(self) -> None:
        await saving.save(await self._active_calls())

    async def earlier_tasks(self, limit: int | None) -> list[Task]:
        store, owner, message = self.parts.committer.store, self.call.owner, self.request.message
        others = await others_in_context(store, owner, message.context_id, message.task_id, limit)
        return [task async for _, task, _ in read_tasks(store, owner, others, artifacts=True)]

    async def conversation(self, limit: int | None) -> list[dict[str, str]]:
        store, owner, message = self.parts.committer.store, self.call.owner, self.request.message
        return await read_conversation(store, owner, message, self._turn_start(), limit)

    async def ask(
        self, question: Message, form: Shape | None, timeout: float | None, name: str | None
    ) -> Any:
        await self._active_calls()
        return await self.questions.ask(question, form, timeout, name)

    async def step(
        self, name: str, function: Callable[..., Any], args: Any, retries: int, once: bool
    ) -> Any:
        return await run_step(await self._active_calls(), name, function, args, retries, once)

    async def sleep(self, name: str, seconds: float) -> None:
        await waits.sleep(await self._active_calls(), name, seconds)

    async def wait_for(self, name: str, timeout: float | None) -> Any:
        return await waits.wait_for(await self._active_calls(), name, timeout)

    async def delegate(
        self, name: str, target: str, message: Message, mirror: bool, timeout: float | None
    ) -> Any:
        calls = await self._active_calls()
        return await self.parts.delegator.delegate(calls, name, target, message, mirror, timeout)

    async def inbox(self) -> list[Message]:
        if not self.agent.inbox:
            raise RuntimeError("turn.inbox needs @agent(inbox=True)")
        await self._active_calls()
        return await self.mailbox.read()

    def reopen(self) -> Awaitable[None]:
        """For an adapter whose work outlasts a pause: starts a turn with no message."""
        return self.parts.reopen(self.request.message.task_id)

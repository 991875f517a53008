"""What an agent's function is given: the message, and its ways to report and to wait."""

import asyncio
import concurrent.futures
import hashlib
import threading
from collections.abc import Awaitable, Callable, Coroutine, Generator, Mapping
from datetime import timedelta
from typing import TYPE_CHECKING, Any, TypeVar, TypeVarTuple, cast, overload

from a2awire_protocol import Content, Message, SendMessageRequest, Task
from a2awire_protocol.values import to_struct
from a2awire_server.authoring.host import Host, Reason, StopReason
from a2awire_server.authoring.messages import Received, agent_message, chunk_of
from a2awire_server.authoring.shapes import shape_of
from a2awire_server.parsers import Duration, seconds
from a2awire_server.security.call import Caller

if TYPE_CHECKING:
    from a2awire_client import Result

T = TypeVar("T")
Args = TypeVarTuple("Args")


class Pending(Coroutine[Any, Any, T]):
    """For type checkers: a coroutine that they let a plain `def` agent leave unawaited."""


Waiting = Coroutine[Any, Any, T]


class _MustAwait(Coroutine[Any, Any, T]):
    """A coroutine that raises if its truth is tested.

    An ordinary one is true, so `if turn.ask(...)` with no `await` would pass for an approval.
    """

    def __init__(self, work: Coroutine[Any, Any, T]) -> None:
        self._work = work

    def __await__(self) -> Generator[Any, None, T]:
        return self._work.__await__()

    def send(self, value: Any) -> Any:
        return self._work.send(value)

    def throw(self, *error: Any) -> Any:
        return self._work.throw(*error)

    def close(self) -> None:
        self._work.close()

    def __bool__(self) -> bool:
        self.close()
        raise TypeError("this call to the turn needs `await` before it")


class TurnFacts(Received):
    """The part of a turn that needs no `await`. `Turn` and `SyncTurn` share it."""

    def __init__(self, host: Host) -> None:
        self.request: SendMessageRequest = host.request
        """The wire object of the send."""
        self.message = host.request.message
        self._host = host
        self._loop = asyncio.get_running_loop()
        self._thread = threading.get_ident()

    @property
    def task(self) -> Task:
        """A copy of the task as it is stored. For its id alone, `message.task_id` is cheaper."""
        return self._host.task()

    @property
    def caller(self) -> Caller:
        """Who sent the message. It is false for an anonymous caller."""
        return self._host.call.caller

    @property
    def tenant(self) -> str:
        """The tenant that was called; empty on a server that has none."""
        return self._host.call.owner.tenant

    @property
    def extensions(self) -> frozenset[str]:
        """The URIs of the declared extensions that the caller turned on."""
        return self._host.call.extensions

    @property
    def headers(self) -> Mapping[str, str]:
        """HTTP headers or gRPC metadata, by lower-case name, without the caller's credentials.

        They are never stored. A resumable agent reads them inside its first step.
        """
        return self._host.headers()

    @property
    def state(self) -> dict[str, Any]:
        """JSON that only the agent sees. It is stored at a pause, and by `save`."""
        return self._host.state

    @state.setter
    def state(self, state: dict[str, Any]) -> None:
        self._host.state = state

    @property
    def reason(self) -> Reason:
        """Why the function was called: a message, `server.resume`, a wait's end, or a restart."""
        return self._host.reason

    @property
    def stop_reason(self) -> StopReason | None:
        """Why the function is being stopped, if it is. Only a "suspended" task will go on."""
        return self._host.stop_reason

    @property
    def canceled(self) -> bool:
        """For a plain `def`, which nothing can interrupt: whether to stop now."""
        return self._host.over

    @property
    def resources(self) -> Any:
        """The value of the agent's `lifespan`."""
        return self._host.resources()

    @property
    def thread_id(self) -> str:
        """One key for tenant, caller and context, for a framework's own memory.

        The context id alone would not do: any caller can send any context id.
        """
        # None of the three has a NUL, so they cannot run together.
        whole = "\0".join([*self._host.call.owner, self.message.context_id])
        return hashlib.sha256(whole.encode()).hexdigest()[:32]

    def key(self, name: str) -> str:
        """An idempotency key: the same in every rerun, and in no other task or turn."""
        return self._host.key(name)


class Turn(TurnFacts):
    """One message to an agent, within its task.

    In a plain `def`, which runs in a thread, each method blocks and gives its result, with no
    `await`. Annotate the argument as `SyncTurn` there, for a type checker.
    """

    def _do(self, work: Coroutine[Any, Any, T]) -> Pending[T]:
        """On the server's loop, gives `work` to await. From a thread, runs it on that loop."""
        if threading.get_ident() == self._thread:
            return cast("Pending[T]", work)
        done = asyncio.run_coroutine_threadsafe(work, self._loop)
        if asyncio._get_running_loop():  # the thread has a loop of its own, and will await
            return cast("Pending[T]", _awaited(done))
        try:
            return cast("Pending[T]", done.result())
        except concurrent.futures.CancelledError:
            raise asyncio.CancelledError from None

    def _wait(self, work: Coroutine[Any, Any, T]) -> Waiting[T]:
        """As `_do`, for a call whose result an agent may test in an `if`."""
        return _MustAwait(work) if threading.get_ident() == self._thread else self._do(work)

    def progress(
        self, *content: Content | Message, metadata: Mapping[str, Any] | None = None
    ) -> Pending[None]:
        """Reports a working status. `metadata` is merged into the task's."""
        struct = to_struct(metadata) if metadata else None
        return self._do(self._host.progress(agent_message(*content), struct))

    def artifact(
        self,
        *content: Content,
        name: str = "",
        id: str | None = None,
        append: bool = False,
        last: bool = False,
        metadata: Mapping[str, Any] | None = None,
        description: str = "",
    ) -> Pending[str]:
        """Adds an artifact, replaces the one of that `id`, or appends to it. Gives its id.

        `last` tells readers that the artifact is whole.
        """
        if not content:
            raise TypeError("an artifact needs content")
        if append and not id:
            raise TypeError("append=True needs the id of the artifact to append to")
        event = chunk_of(content, last, self._host.check_room)
        update = event.artifact_update
        update.append = append
        artifact = update.artifact
        artifact.artifact_id, artifact.name, artifact.description = id or "", name, description
        if metadata:
            artifact.metadata.CopyFrom(to_struct(metadata))
        return self._do(self._host.artifact(event))

    def save(self) -> Pending[None]:
        """Returns once `state`, and all that was emitted before, is stored."""
        return self._do(self._host.save())

    def earlier_tasks(self, limit: int | None = None) -> Pending[list[Task]]:
        """The same caller's other tasks in this context, oldest first; at most the last `limit`."""
        return self._do(self._host.earlier_tasks(limit))

    def conversation(self, limit: int | None = None) -> Pending[list[dict[str, str]]]:
        """What was said in this context, up to and with this turn's message, oldest first.

        Each item is `{"role": "user" or "assistant", "content": text}`. `limit` keeps the last few.
        """
        return self._do(self._host.conversation(limit))

    @overload
    def ask(
        self,
        *content: Content,
        form: None = None,
        timeout: Duration | None = None,
        name: str | None = None,
    ) -> Waiting[Received]: ...
    @overload
    def ask(
        self,
        *content: Content,
        form: type[T],
        timeout: Duration | None = None,
        name: str | None = None,
    ) -> Waiting[T]: ...
    @overload
    def ask(
        self,
        *content: Content,
        form: object,
        timeout: Duration | None = None,
        name: str | None = None,
    ) -> Waiting[Any]: ...
    def ask(
        self,
        *content: Content,
        form: Any = None,
        timeout: Duration | None = None,
        name: str | None = None,
    ) -> Any:
        """Pauses the task on a question, and gives the answer.

        With `form`, a type, it gives a value of that type, and asks again until an answer fits.
        Raises TimeoutError after `timeout`. A `name` tells it from others of the same words.
        """
        question = agent_message(*content)
        if question is None:
            raise TypeError("ask needs a question")
        shape = None if form is None else shape_of(form)
        return self._wait(self._host.ask(question, shape, _timeout(timeout), name))

    @overload
    def step(
        self,
        name: str,
        function: Callable[[*Args], Awaitable[T]],
        *args: *Args,
        retries: int = 0,
        once: bool = False,
    ) -> Waiting[T]: ...
    @overload
    def step(
        self,
        name: str,
        function: Callable[[*Args], T],
        *args: *Args,
        retries: int = 0,
        once: bool = False,
    ) -> Waiting[T]: ...
    def step(
        self,
        name: str,
        function: Callable[[*Args], Any],
        *args: *Args,
        retries: int = 0,
        once: bool = False,
    ) -> Any:
        """Runs the function, a plain one in a thread, and stores its result for any rerun.

        If it raises on each of `1 + retries` tries, this raises StepFailed. With `once`, a cancel
        or a drain lets it finish, and a rerun after a crash inside it raises StepInterrupted.
        """
        if not callable(function):
            if asyncio.iscoroutine(function):
                function.close()
            raise TypeError("a step takes a function and its arguments: step(name, fetch, url)")
        if not isinstance(retries, int) or retries < 0:
            raise TypeError("retries is a whole number, not negative")
        return self._wait(self._host.step(name, function, args, retries, once))

    def sleep(self, name: str, duration: Duration) -> Waiting[None]:
        """Waits until a stored time. The task stays working."""
        return self._wait(self._host.sleep(name, _seconds("duration", duration)))

    def wait_for(self, name: str, timeout: Duration | None = None) -> Waiting[Any]:
        """Gives the value of `server.signal(task_id, name, value)`, also if that came first.

        Raises TimeoutError after `timeout`.
        """
        return self._wait(self._host.wait_for(name, _timeout(timeout)))

    def delegate(
        self,
        name: str,
        target: str,
        *content: Content,
        mirror: bool = False,
        timeout: Duration | None = None,
    ) -> "Waiting[Result]":
        """Runs a task on another A2A agent, and gives its Result when it has ended.

        `target` is the agent's URL, or whatever text the agent's `connect` takes. The child's
        questions go to this task's caller. `mirror` copies its progress and artifacts as they
        come. After `timeout`, the child is canceled and this raises TimeoutError.
        """
        message = agent_message(*content)
        if message is None:
            raise TypeError("delegate needs content to send: delegate(name, target, content)")
        if not isinstance(target, str):
            raise TypeError("a target is text, since it is stored; `connect=` can look a name up")
        return self._wait(self._host.delegate(name, target, message, mirror, _timeout(timeout)))

    def inbox(self) -> Waiting[list[Received]]:
        """The messages that came while the task ran, oldest first, each once. It does not wait.

        It needs `@agent(inbox=True)`.
        """

        async def read() -> list[Received]:
            return [Received(message) for message in await self._host.inbox()]

        return self._wait(read())


async def _awaited(done: concurrent.futures.Future[T]) -> T:
    return await asyncio.wrap_future(done)


def _timeout(given: Duration | None) -> float | None:
    return None if given is None else _seconds("timeout", given)


def _seconds(name: str, given: Duration) -> float:
    # The time left until a moment that has passed is negative, and means "now".
    if isinstance(given, timedelta):
        given = given.total_seconds()
    if isinstance(given, int | float) and given < 0:
        return 0
    try:
        return seconds(given)
    except ValueError as error:
        raise ValueError(f"{name} {error}") from None

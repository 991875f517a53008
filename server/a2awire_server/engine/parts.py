"""What all the runs of one engine share."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol

from a2awire_protocol import Message
from a2awire_server.authoring.agent import Agent
from a2awire_server.engine.capacity import Capacity
from a2awire_server.engine.committer import Committer
from a2awire_server.engine.records import Record
from a2awire_server.settings import Settings

if TYPE_CHECKING:
    from a2awire_server.engine.calls import Calls


class Delegator(Protocol):
    """Talks to other agents, which the engine itself does not."""

    async def delegate(
        self,
        calls: "Calls",
        name: str,
        target: str,
        message: Message,
        mirror: bool,
        timeout: float | None,
    ) -> Any:
        """`Turn.delegate`."""

    async def has_news(self, agent: Agent, watched: list[Record]) -> bool:
        """Whether a parent that was put away on these children should run again."""

    async def cancel(self, agent: Agent, children: list[Record]) -> bool:
        """False if some are out of reach, and must be tried again."""


@dataclass(slots=True)
class Parts:
    """The engine's own parts, and the state of the server as a whole."""

    settings: Settings
    committer: Committer
    capacity: Capacity
    delegator: Delegator
    reopen: Callable[[str], Awaitable[None]]  # for an adapter whose work outlasts a pause
    resources: dict[Agent, Any] = field(default_factory=dict)  # the values of their lifespans
    protected: set[asyncio.Task[Any]] = field(default_factory=set)  # see `Calls.protect`
    abandoned: bool = False  # a function has been left hanging
    draining: bool = False
    skipped_seconds: float = 0  # by a test

    def now(self) -> float:
        """The clock by which waits end."""
        return time.time() + self.skipped_seconds

    def now_as_recorded(self) -> float:
        """In whole milliseconds, to keep records short. `round` takes ten times as long."""
        return (time.time() + self.skipped_seconds) * 1000 // 1 / 1000

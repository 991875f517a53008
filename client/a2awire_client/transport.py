"""What each binding provides: one attempt at a call, with the same typed errors on all."""

from collections.abc import AsyncGenerator
from dataclasses import dataclass, field
from typing import Any, Protocol

from a2awire_protocol import StreamResponse
from a2awire_protocol.routes import Method

Events = AsyncGenerator[StreamResponse, None]


@dataclass(slots=True)
class Call:
    method: Method
    request: Any
    headers: dict[str, str]  # the protocol's own, which any host may see
    secrets: dict[str, str]  # credentials, and the user's headers
    activated: list[str] = field(default_factory=list)  # the extensions that the agent turned on

    def note_extensions(self, values: list[str]) -> None:
        self.activated = [uri.strip() for uri in ",".join(values).split(",") if uri.strip()]


class Transport(Protocol):
    async def unary(self, call: Call) -> Any: ...

    def stream(self, call: Call) -> Events: ...

    async def close(self) -> None: ...

"""Enters and leaves agents' lifespans."""

from collections.abc import Iterable
from contextlib import AbstractAsyncContextManager, AbstractContextManager, AsyncExitStack
from typing import Any

from a2awire_server.authoring.agent import Agent
from a2awire_server.settings import SetupError


async def enter_lifespans(agents: Iterable[Agent], stack: AsyncExitStack) -> dict[Agent, Any]:
    """Gives the value of each. An agent that is served under several tenants is entered once."""
    resources: dict[Agent, Any] = {}
    for agent in dict.fromkeys(agents):
        if (context := agent.lifespan) is None:
            continue
        # Not `callable`: a context manager made by `contextmanager` is callable too.
        if not isinstance(context, AbstractAsyncContextManager | AbstractContextManager):
            context = context()
        if isinstance(context, AbstractAsyncContextManager):
            resources[agent] = await stack.enter_async_context(context)
        elif isinstance(context, AbstractContextManager):
            resources[agent] = stack.enter_context(context)
        else:
            raise SetupError(
                f"the lifespan of {agent.name} must give a context manager; put "
                "@contextlib.asynccontextmanager on it"
            )
    return resources

import aiohttp
import pytest

from tests.security.doors import DOORS, LegacyWire, PathWire
from tests.security.issuer import Issuer


@pytest.fixture(params=DOORS)
def door(request):
    return request.param


@pytest.fixture
def knock(dial):
    """`dial`, which also knows "0.3", and "path": JSON-RPC with the tenant in the path."""

    async def connect(server, door, headers=None, **options):
        kind = {"0.3": LegacyWire, "path": PathWire}.get(door)
        wire = await dial(server, "jsonrpc" if kind else door, headers=headers, **options)
        wire.__class__ = kind or type(wire)
        return wire

    return connect


@pytest.fixture
async def issuer(exits):
    return await exits.enter_async_context(Issuer())


@pytest.fixture
async def http(exits):
    return await exits.enter_async_context(aiohttp.ClientSession())


@pytest.fixture
def card_of(http):
    async def fetch(server, tenant="", **options):
        url = f"{server.url}/{tenant}".rstrip("/") + "/.well-known/agent-card.json"
        async with http.get(url, raise_for_status=True, **options) as response:
            return await response.json()

    return fetch

"""`a2awire_server.testing.serve`."""

import pytest

from a2awire_client import Unreachable, fetch_card
from a2awire_protocol import Unauthenticated
from a2awire_server import agent, testing


@agent
async def greeter(turn):
    return f"Hello, {turn.caller.name or 'stranger'}"


async def test_two_lines_give_a_client_and_leave_nothing_behind(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    async with testing.serve(greeter, client={"binding": "rest"}) as remote:
        assert (await remote.send("hi")).text == "Hello, stranger"
        url = str(remote.interface.url)
    assert not list(tmp_path.iterdir())
    with pytest.raises(Unreachable):
        await fetch_card(url, cache_card=False)


async def test_two_servers_share_no_tasks():
    async with testing.serve(greeter) as first, testing.serve(greeter) as second:
        await first.send("hi")
        assert [(await each.list_page()).total_size for each in (first, second)] == [1, 0]


async def test_settings_go_to_the_server_and_options_to_the_client():
    async with testing.serve(greeter, api_keys="ci:key", client={"api_key": "key"}) as remote:
        assert (await remote.send("hi")).text == "Hello, ci"
    async with testing.serve(greeter, api_keys="ci:key") as remote:
        with pytest.raises(Unauthenticated):
            await remote.send("hi")

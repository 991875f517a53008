"""Behind a real nginx, with its default buffering, on another port and under a path prefix."""

import asyncio
import shutil
from types import SimpleNamespace

import aiohttp
import pytest

from a2awire_server import agent
from tests.support.postgres import free_port
from tests.support.wire import chunks_of, output_of, state_of
from tests.wire.raw import mirror, rpc

NGINX = shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin")
pytestmark = pytest.mark.skipif(not NGINX, reason="needs nginx")

IDLE_SECONDS = 5
CONFIG = """
daemon off; master_process off; pid nginx.pid; error_log stderr notice;
events {}
http {
    access_log off;
    client_body_temp_path t1; proxy_temp_path t2; fastcgi_temp_path t3;
    uwsgi_temp_path t4; scgi_temp_path t5;
    server {
        listen 127.0.0.1:%(port)d;
        location /agents/one/ {
            proxy_pass %(upstream)s/;
            proxy_read_timeout %(idle)ds;
            proxy_set_header X-Forwarded-For $proxy_add_x_forwarded_for;
            proxy_set_header X-Forwarded-Host $http_host;
            proxy_set_header X-Forwarded-Proto $scheme;
            proxy_set_header X-Forwarded-Prefix /agents/one;
        }
    }
}
"""


@pytest.fixture
def proxied(serve, exits, tmp_path):
    """`await proxied(agent)` serves it behind nginx, and gives the URL in front."""

    async def start(function, public=False, **settings):
        port = free_port()
        url = f"http://127.0.0.1:{port}/agents/one"
        settings |= {"public_url": url} if public else {"trusted_proxy": "127.0.0.1"}
        server = await serve(function, allow_anonymous=True, **settings)
        folder = tmp_path / str(port)
        folder.mkdir()
        values = {"port": port, "upstream": server.url, "idle": IDLE_SECONDS}
        (folder / "nginx.conf").write_text(CONFIG % values)
        process = await asyncio.create_subprocess_exec(
            NGINX, "-p", folder, "-c", "nginx.conf", "-e", "stderr", stderr=asyncio.subprocess.PIPE
        )
        exits.push_async_callback(process.wait)
        exits.callback(process.kill)
        await process.stderr.readuntil(b": nginx/")  # it logs its version once its port is open
        return SimpleNamespace(url=url)

    return start


@pytest.mark.parametrize("public", [False, True], ids=["--trusted-proxy", "--public-url"])
async def test_every_url_in_the_card_works(proxied, dial, public):
    front = await proxied(mirror, public)
    session = (await dial(front, "rest")).session
    async with session.get(f"{front.url}/") as reply:  # which leads to the card
        by_grpc, rest, by_rpc, old, old_rest = (await reply.json())["supportedInterfaces"]
    assert old_rest["url"] == old["url"].rstrip("/")
    assert (rest["url"], by_rpc["url"], old["url"]) == (front.url, *[f"{front.url}/"] * 2)
    found = SimpleNamespace(url=rest["url"], grpc_address=by_grpc["url"])
    for binding in ("grpc", "rest", "jsonrpc"):
        task = await (await dial(found, binding)).send("hi")
        assert output_of(task) == "hi"
    async with session.post(old["url"], json=rpc("tasks/get", {"id": task["id"]})) as reply:
        assert (await reply.json())["result"]["status"]["state"] == "completed"


async def test_a_quiet_stream_is_live_and_outlasts_the_idle_limit(proxied, dial):
    speak = asyncio.Event()

    @agent
    async def quiet(turn):
        yield "first"
        await speak.wait()
        yield "second"

    kept, unkept = await proxied(quiet, keepalive=0.05), await proxied(quiet, keepalive="1h")
    streams = [await (await dial(kept, binding)).stream("hi") for binding in ("rest", "jsonrpc")]
    for stream in streams:
        assert chunks_of([await stream.next(), await stream.next()]) == ["first"]
    # A later stream with no keep-alives shows that nginx's limit is real, and has passed.
    control = await (await dial(unkept, "rest")).stream("hi")
    with pytest.raises(aiohttp.ClientPayloadError):
        await control.rest()
    speak.set()
    for stream in streams:
        events = await stream.rest()
        assert (chunks_of(events), state_of(events[-1])) == (["second"], "completed")

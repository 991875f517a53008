"""What a server refuses unless it is told otherwise."""

import httpx
import pytest

from a2awire_server import Server, SetupError
from tests.security.doors import ALICE, KEYS, PUBLIC, whoami
from tests.support.wire import message, refusal

ISSUER = {"jwt_issuer": "https://issuer.example", "jwt_audience": "agent"}
FORWARDED = {
    "X-Forwarded-Host": "front.example",
    "X-Forwarded-Proto": "https",
    "X-Forwarded-Prefix": "/agents",
}


@pytest.mark.parametrize(
    "exposure",
    [
        {"host": "0.0.0.0"},
        {"host": "::"},
        {"public_url": PUBLIC},
        {"public_grpc": "agent.example:443"},
        {"trusted_proxy": "127.0.0.1"},
    ],
)
def test_an_exposed_server_needs_authentication_or_consent(exposure):
    # Making a Server opens no port.
    with pytest.raises(SetupError, match="--allow-anonymous"):
        Server(whoami, **exposure)
    for protection in ({"allow_anonymous": True}, {"api_keys": KEYS}, ISSUER):
        assert Server(whoami, **exposure, **protection).settings.exposed


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"jwt_issuer": "https://issuer.example"}, "needs --jwt-audience"),
        (ISSUER | {"jwt_issuer": "http://issuer.example"}, "over https"),
        (ISSUER | {"jwks_url": "http://issuer.example/keys"}, "over https"),
        (ISSUER | {"jwt_issuer": "https://accounts.google.com"}, "--jwt-caller"),
        ({"jwt_audience": "agent"}, "need --jwt-issuer"),
        ({"api_keys": KEYS, "require_scope": "read"}, "--require-scope needs"),
        ({"caller_tenant": "alice=a"}, "needs authentication"),
        (ISSUER | {"tenant_claim": "org", "allow_anonymous": True}, "would undo"),
        (ISSUER | {"require_scope": "use", "allow_anonymous": True}, "undo.*--require-scope"),
        ({"api_keys": "alice:same,bob:same"}, "twice"),
        ({"api_keys": "s3cret"}, "^--api-keys: each entry must be caller:key$"),
        ({"api_keys": {"alice": None}}, "caller:key"),
        ({"tls_cert": __file__}, "both --tls-cert and --tls-key"),
        ({"tls_cert": __file__, "tls_key": __file__}, "must be a PEM"),
        ({"signing_key": __file__}, "--signing-key"),
        ({"signing_key": __file__, "host": "::", "api_keys": KEYS}, "needs --public-url"),
        ({"cors_origin": "https://app.example/page"}, "no path"),
        ({"tenant": "tasks"}, "cannot be a tenant"),
    ],
)
def test_a_setting_that_would_not_protect_stops_the_start(settings, complaint):
    with pytest.raises(SetupError, match=complaint):
        Server(whoami, **settings)


@pytest.mark.parametrize("settings", [{"public_url": PUBLIC}, {}])
async def test_strangers_list_only_by_context(serve, dial, binding, settings):
    server = await serve(whoami, allow_anonymous=True, api_keys=KEYS, **settings)
    stranger = await dial(server, binding)
    task = await stranger.send("hi")
    assert (await refusal(stranger.list())).fields == ["contextId"]
    assert (await stranger.list(contextId=task["contextId"]))["totalSize"] == 1
    assert (await (await dial(server, binding, headers=ALICE)).list())["totalSize"] == 0


async def test_a_web_page_cannot_drive_a_local_server(serve, dial, http):
    server = await serve(whoami)
    port = server.url.rpartition(":")[2]
    send = {"message": message("hi")}
    rpc = {"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": send}
    for headers in [
        {"Origin": "https://evil.example"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": f"{server.url}.evil.example"},
        {"Host": f"evil.example:{port}", "Origin": f"http://evil.example:{port}"},
        {"Host": "localhost.evil.example"},
    ]:
        for verb, path, body in [
            ("POST", "/message:send", send),
            ("POST", "/", rpc),
            ("GET", "/tasks", None),
            ("GET", "/.well-known/agent-card.json", None),
            ("OPTIONS", "/message:send", None),
        ]:
            async with http.request(verb, server.url + path, json=body, headers=headers) as reply:
                assert reply.status == 403, (headers, path)
                assert "access-control-allow-origin" not in reply.headers
    for headers in ({"Origin": server.url}, {"Host": f"localhost:{port}"}, {"Host": "[::1]"}):
        assert (await (await dial(server, "rest", headers=headers)).list())["tasks"] == []


async def test_a_mounted_app_with_no_authentication_serves_only_its_machine(exits):
    server = Server(whoami, store="memory", grpc_port=None)
    app = server.app
    await exits.enter_async_context(server)
    for peer, status in [("127.0.0.1", 200), ("192.0.2.1", 403)]:
        transport = httpx.ASGITransport(app, client=(peer, 1))  # calls the app, with no socket
        async with httpx.AsyncClient(transport=transport) as client:
            assert (await client.get("http://localhost/tasks")).status_code == status


async def test_cors_is_for_named_origins_only(serve, http):
    server = await serve(whoami, api_keys=KEYS, cors_origin="https://app.example")
    url, page = f"{server.url}/tasks", {"Origin": "https://app.example"}
    async with http.options(
        url, headers=page | {"Access-Control-Request-Headers": "x-api-key"}
    ) as r:
        assert (r.status, r.headers["access-control-allow-headers"]) == (200, "x-api-key")
    for headers, status in [(page | ALICE, 200), (page, 401)]:
        async with http.get(url, headers=headers) as reply:
            assert (reply.status, reply.headers["vary"]) == (status, "origin")
            assert reply.headers["access-control-allow-origin"] == page["Origin"]
            assert "access-control-allow-credentials" not in reply.headers
    async with http.get(url, headers=ALICE | {"Origin": "http://app.example"}) as reply:
        assert reply.status == 403


@pytest.mark.parametrize(
    ("header", "status"),
    [
        ({"X-Forwarded-For": "192.0.2.1, 127.0.0.1"}, 403),
        ({"X-Real-IP": "2001:db8::1"}, 403),
        ({"Forwarded": 'proto=https;For="[2001:db8::1]:4711"'}, 403),
        ({"X-Forwarded-For": "127.0.0.1:4711"}, 200),
    ],
)
async def test_a_tunnel_does_not_open_a_local_server(serve, http, header, status):
    for settings, expected in [({}, status), ({"allow_anonymous": True}, 200)]:
        url = (await serve(whoami, grpc_port=None, **settings)).url
        async with http.get(f"{url}/tasks?contextId=c", headers=header) as reply:
            assert reply.status == expected


async def test_forwarded_headers_count_only_from_a_named_proxy(serve, card_of):
    for proxy in (None, "127.0.0.2"):
        server = await serve(whoami, api_keys=KEYS, trusted_proxy=proxy)
        assert (await card_of(server, headers=FORWARDED))["url"] == f"{server.url}/"
    server = await serve(whoami, api_keys=KEYS, trusted_proxy="127.0.0.0/8")
    assert (await card_of(server, headers=FORWARDED))["url"] == "https://front.example/agents/"
    server = await serve(whoami, api_keys=KEYS, trusted_proxy="127.0.0.1", public_url=PUBLIC)
    assert (await card_of(server, headers=FORWARDED))["url"] == f"{PUBLIC}/"


@pytest.mark.parametrize("host", ["[1.2]", "[1.2.3.4]", "[:::]", "a/b", "a@b"])
async def test_a_malformed_host_is_a_bad_request(serve, http, host):
    server = await serve(whoami, api_keys=KEYS, trusted_proxy="127.0.0.2")
    async with http.get(f"{server.url}/.well-known/agent.json", headers={"Host": host}) as reply:
        assert reply.status == 400


async def test_an_exposed_server_shows_strangers_only_its_card_and_health(serve, http):
    server = await serve(whoami, api_keys=KEYS, public_url=PUBLIC)
    for path, status in [("/healthz", 200), ("/readyz", 200), ("/console", 404), ("/tasks", 401)]:
        async with http.get(server.url + path) as reply:
            assert reply.status == status, path

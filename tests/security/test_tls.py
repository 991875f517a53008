"""TLS and mutual TLS, on both ports, and TLS to webhooks."""

import asyncio
import base64
import ssl
from types import SimpleNamespace

import aiohttp
import grpc
import pytest
from cryptography import x509
from cryptography.hazmat.primitives.hashes import SHA256

from tests.client.certificates import Certificates
from tests.security.doors import ALICE, KEYS, seen_by_agent, whoami
from tests.security.issuer import bearer
from tests.support.wire import Refusal, message, refusal
from tests.wire.raw import head


@pytest.fixture(scope="module")
def ours(tmp_path_factory):
    return Certificates(tmp_path_factory.mktemp("ours"))


@pytest.fixture
def serve(serve, ours):
    return lambda agent, **more: serve(agent, tls_cert=ours.server, tls_key=ours.server, **more)


def trusting(authority, identity=None):
    context = ssl.create_default_context(cafile=authority.ca)
    pem = identity and identity.read_bytes()
    if identity:
        context.load_cert_chain(identity)
    credentials = grpc.ssl_channel_credentials(authority.ca.read_bytes(), pem, pem)
    return {"ssl": context, "grpc_credentials": credentials}


async def test_one_pair_of_flags_covers_both_ports(serve, knock, door, ours, card_of):
    server = await serve(whoami)
    assert (await seen_by_agent(await knock(server, door, **trusting(ours))))["caller"] == ""
    card = await card_of(server, ssl=trusting(ours)["ssl"])
    assert card["supportedInterfaces"][1]["url"].startswith("https://127.0.0.1:")

    plain = SimpleNamespace(url=server.url.replace("s:", ":"), grpc_address=server.grpc_address)
    with pytest.raises(Refusal if door == "grpc" else aiohttp.ClientError):
        await (await knock(plain, door)).send("hi")


async def test_a_client_certificate_names_the_caller(serve, knock, door, ours, tmp_path):
    server = await serve(whoami, client_ca=ours.ca)
    seen = await seen_by_agent(await knock(server, door, **trusting(ours, ours.client)))
    assert seen["caller"] == "cert:CN=client"

    # gRPC refuses in the handshake; HTTP lets a stranger as far as the card.
    error = await refusal((await knock(server, door, **trusting(ours))).send("hi"))
    assert error.code == "UNAVAILABLE" if door == "grpc" else error.reason == "UNAUTHENTICATED"
    foreign = await knock(server, door, **trusting(ours, Certificates(tmp_path).client))
    with pytest.raises(Refusal if door == "grpc" else aiohttp.ClientError):
        await foreign.send("hi")


async def test_with_keys_too_a_caller_needs_both(serve, knock, ours, card_of):
    server = await serve(whoami, client_ca=ours.ca, api_keys=KEYS)
    both = await knock(server, "rest", ALICE, **trusting(ours, ours.client))
    assert (await seen_by_agent(both))["caller"] == "key:alice"
    for headers, identity in [(ALICE, None), ({}, ours.client)]:
        half = await knock(server, "rest", headers, **trusting(ours, identity))
        assert (await refusal(half.send("hi"))).reason == "UNAUTHENTICATED"
    card = await card_of(server, ssl=trusting(ours)["ssl"])
    assert card["security"] == [{"apiKey": [], "mtls": []}, {"bearer": [], "mtls": []}]


async def test_a_bound_token_passes_only_with_its_own_certificate(serve, knock, door, ours, issuer):
    server = await serve(whoami, client_ca=ours.ca, **issuer.settings)

    def presenting_one_bound_to(identity):
        digest = x509.load_pem_x509_certificate(identity.read_bytes()).fingerprint(SHA256())
        token = issuer.token(cnf={"x5t#S256": base64.urlsafe_b64encode(digest).decode()[:-1]})
        return knock(server, door, bearer(token), **trusting(ours, ours.client))

    own, foreign = [await presenting_one_bound_to(each) for each in (ours.client, ours.server)]
    assert (await seen_by_agent(own))["caller"] == "jwt:alice"
    assert "bound to" in (await refusal(foreign.send("hi"))).message


async def test_a_certificate_can_be_limited_to_a_tenant(serve, knock, door, ours):
    server = await serve(whoami, client_ca=ours.ca, tenant="a,b", caller_tenant="CN=client=a")
    options = trusting(ours, ours.client)
    assert (await seen_by_agent(await knock(server, door, tenant="a", **options)))["tenant"] == "a"
    other = await knock(server, door, tenant="b", **options)
    assert (await refusal(other.send("hi"))).reason == "PERMISSION_DENIED"


async def test_a_webhook_that_hangs_up_in_the_handshake_is_tried_again(
    serve, knock, ours, exits, caplog
):
    hellos = asyncio.Queue()

    async def hang_up(reader, writer):
        hellos.put_nowait(await reader.read(65536))
        writer.close()

    webhook = await exits.enter_async_context(await asyncio.start_server(hang_up, "127.0.0.1", 0))
    url = f"https://127.0.0.1:{webhook.sockets[0].getsockname()[1]}/"
    wire = await knock(await serve(whoami, webhook_allow="127.0.0.1"), "rest", **trusting(ours))
    configuration = {"taskPushNotificationConfig": {"url": url}}
    await wire.call("SendMessage", message=message("hi"), configuration=configuration)
    for _ in range(2):
        await hellos.get()
    assert "will retry event 1" in caplog.text


async def test_a_connection_that_is_refused_early_is_closed(serve, ours):
    # The short idle time only makes the clock tick quickly: this request is still arriving.
    server = await serve(whoami, request_timeout="1d", idle_timeout=0.1)
    port = int(server.url.rpartition(":")[2])
    reader, writer = await asyncio.open_connection("127.0.0.1", port, ssl=trusting(ours)["ssl"])
    writer.write(head("POST", "/", "Content-Length: 50000000", "Expect: 100-continue"))
    answer = await asyncio.wait_for(reader.read(), 20)
    writer.close()
    assert answer.startswith(b"HTTP/1.1 413") and b"connection: close" in answer

import base64
from pathlib import Path
from urllib.parse import parse_qs

import pytest

from a2awire_server import agent
from tests.cli.agents import puppet
from tests.client import scripted as script
from tests.client.certificates import Certificates


async def who(cli, *arguments):
    sent = await cli("send", "who", "-o", "json", *arguments)
    assert sent.status == 0, sent
    return sent.json["task"]["artifacts"][0]["parts"][0]["data"]


async def test_keys_and_tokens_from_flags_and_the_environment(cli, aim, monkeypatch):
    await aim(api_keys="first:key-1,second:key-2")
    assert (await who(cli, "--bearer", "key-1"))["caller"] == "first"
    monkeypatch.setenv("A2ACLI_API_KEY", "key-2")
    assert (await who(cli))["caller"] == "second"
    assert (await who(cli, "--api-key", "key-1"))["caller"] == "first"
    assert "key-2" not in (await cli("send", "--help")).out


async def test_a_refusal_exits_with_4_and_shows_no_secret(cli, aim):
    await aim(api_keys="ci:key")
    missing = await cli("send", "hi", "-o", "json")
    missing.failed_with(4, "--api-key")
    assert missing.json["error"]["code"] == "A2ACLI_ERR_CREDENTIALS_MISSING"
    wrong = await cli("send", "hi", "-ojson", "--bearer=hush", "--svc-param=x-a:hush", "--debug")
    assert (wrong.status, wrong.json["error"]["code"]) == (4, "A2ACLI_ERR_AUTH_FAILED")
    assert "hush" not in wrong.out + wrong.err


async def test_credentials_go_only_to_a_host_that_was_named_or_allowed(cli, aim):
    await aim(api_keys="ci:key")
    Path("card.json").write_text((await cli("card", "get", "-o", "json")).out)
    from_file = ("-a", "card.json", "--api-key", "key")
    (await cli("send", "hi", *from_file)).failed_with(4, "--allow-host")
    assert (await who(cli, *from_file, "--allow-host", "127.0.0.1"))["caller"] == "ci"


async def test_tenant_extensions_and_headers(cli, aim):
    extended = agent(puppet.function, extensions=[{"uri": "urn:x", "required": True}])
    server = await aim(extended, tenant=["a", "b"])
    at_a = ("-a", f"{server.url}/a")
    (await cli("send", "hi", *at_a)).failed_with(1, "--extension")
    seen = await who(cli, *at_a, "--tenant=b", "--extension=urn:x", "--svc-param=X-Trace: a:b")
    assert seen == {"caller": "", "tenant": "b", "extensions": ["urn:x"], "trace": "a:b"}


async def test_the_extended_card(cli, aim):
    personal = agent(puppet.function)
    personal.extended_card(lambda caller, card: setattr(card, "description", f"For {caller}"))
    await aim(personal, api_keys="ci:key")
    card = await cli("card", "get", "--extended", "--api-key", "key")
    assert card.field("Description")[0] == "For ci"
    assert (await cli("card", "get", "--extended")).status == 4


async def test_mutual_tls(cli, aim, tmp_path):
    files = Certificates(tmp_path)
    await aim(tls_cert=files.server, tls_key=files.server, client_ca=files.ca)
    (await cli("send", "hi", "--cert", files.client)).failed_with(3, "not trusted")
    seen = await who(cli, "--ca", files.ca, "--cert", files.client, "--key", files.client)
    assert "client" in seen["caller"]


async def test_oauth_client_credentials(cli, aim, scripted, monkeypatch):
    scripted.on("/token", {"access_token": "issued"})
    await aim(api_keys="robot:issued")
    monkeypatch.setenv("A2ACLI_CLIENT_SECRET", "hush")
    oauth = ("--client-id=app", f"--token-url={scripted.url}/token", "--audience=agents")
    assert (await who(cli, *oauth, "--scope=a", "--scope=b"))["caller"] == "robot"
    [asked] = scripted.seen("/token")
    assert asked.headers["authorization"] == "Basic " + base64.b64encode(b"app:hush").decode()
    form = parse_qs(asked.body.decode())
    assert (form["scope"], form["audience"]) == (["a b"], ["agents"])
    scripted.on("/token", script.respond(401, {"error": "invalid_client"}))
    (await cli("send", "hi", *oauth)).failed_with(4, "invalid_client")


@pytest.mark.parametrize(
    ("flag", "cause"),
    [
        ("--ca=gone.pem", "--ca: cannot use gone.pem"),
        ("--cert=gone.pem", "--cert: cannot use gone.pem"),
        ("--key=key.pem", "--key: needs cert"),
        ("--client-id=app", "--client-secret"),
        ("--bearer=hush\nhush", "printable ASCII"),
    ],
)
async def test_unusable_credentials_are_a_usage_error(cli, scripted, flag, cause):
    sent = await cli("send", "hi", flag)
    sent.failed_with(2, cause)
    assert "hush" not in sent.err

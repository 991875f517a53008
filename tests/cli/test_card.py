import json
import socket
from pathlib import Path

import pytest
from joserfc import jwk

from tests.client import scripted as script


async def test_a_card_as_text(cli, aim):
    server = await aim(api_keys="ci:key")
    card = await cli("card", "get", "--validate")
    assert card.field("Name") == card.field("Skill") == ["puppet"]
    assert card.field("Interface")[0] == f"GRPC 1.0 {server.grpc_address}"
    assert "API key in the header" in " ".join(card.field("Security"))
    assert (card.field("Signature"), card.field("Schema")) == (["absent"], ["valid"])


async def test_a_saved_card_reaches_the_agent(cli, server):
    card = await cli("card", "get", "-o", "json")
    path = Path("my card.json").resolve()
    path.write_text(card.out, encoding="utf-8-sig", newline="\r\n")
    assert (await cli("card", "get", "-a", path.as_uri(), "-o", "json")).json == card.json
    assert (await cli("send", "hi", "-a", path.name, "--check")).status == 0


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("<html>", "card.json is not an agent card: not valid JSON"),
        ('{"name": 3}', "name"),
        ('{"name": "bare"}', "description: is required"),
    ],
)
async def test_a_bad_card(cli, content, cause):
    Path("card.json").write_text(content)
    got = await cli("card", "get", "-a", "card.json", "--validate", "-o", "json")
    got.failed_with(1, cause)
    assert got.json["error"]["code"] == "A2ACLI_ERR_CARD_INVALID"


async def test_no_card_and_no_agent_exit_with_3(cli, scripted):
    scripted.on("/down" + script.CARD, script.respond(500))
    with socket.socket() as deaf:  # bound, so that the port is ours, but not listening
        deaf.bind(("127.0.0.1", 0))
        for reference, code, cause in [
            ("missing.json", "CARD_NOT_FOUND", "No such file"),
            ("ftp://127.0.0.1", "CARD_NOT_FOUND", "neither"),
            (f"{scripted.url}/other", "CARD_NOT_FOUND", "no agent card"),
            (f"{scripted.url}/down", "CARD_NOT_FOUND", "500"),
            (f"127.0.0.1:{deaf.getsockname()[1]}", "UNREACHABLE", "refused"),
        ]:
            sent = await cli("send", "hi", "-a", reference, "-o", "json")
            sent.failed_with(3, cause)
            assert sent.json["error"]["code"] == f"A2ACLI_ERR_{code}"


async def test_a_card_cannot_reach_the_terminal(cli, scripted):
    scripted.serve_card(name="a\x1b[2J\nSignature: verified")
    card = await cli("card", "get")
    assert card.field("Name") == ["a\\u001b[2J\\nSignature: verified"]
    assert card.field("Signature") == ["absent"]


async def test_signatures(cli, aim):
    for name in ("own", "other"):
        key = jwk.ECKey.generate_key("P-256")
        Path(f"{name}.pem").write_bytes(key.as_pem(private=True))
        Path(f"{name}.jwk").write_text(json.dumps(key.as_dict(private=False)))
    await aim(signing_key="own.pem")
    assert (await cli("card", "get")).field("Signature")[0].startswith("not verified")
    assert (await cli("card", "get", "--card-key", "own.jwk")).field("Signature") == ["verified"]
    (await cli("send", "hi", "--card-key", "other.jwk")).failed_with(1, "none of the trusted keys")
    (await cli("send", "hi", "--card-key", "gone.jwk")).failed_with(2, "gone.jwk")

"""API keys and custom functions, by every door."""

import logging

import pytest

from a2awire_protocol import PermissionDenied, SecurityScheme
from a2awire_server import Caller
from tests.security.doors import (
    ALICE,
    DOORS,
    KEYS,
    methods_at,
    request_about,
    seen_by_agent,
    whoami,
)
from tests.security.issuer import bearer
from tests.support.wire import refusal

OWN_HEADER = SecurityScheme(api_key_security_scheme={"location": "header", "name": "X-Pass"})


def status_of(wire, error):
    return {"UNAUTHENTICATED": 401, "PERMISSION_DENIED": 403}.get(error.code) or wire.status


async def test_a_key_is_taken_in_either_header(serve, knock, door):
    server = await serve(whoami, api_keys="alice:with:colons, bob:other")
    for headers in ({"X-API-Key": "with:colons"}, {"Authorization": "bearer with:colons"}):
        seen = await seen_by_agent(await knock(server, door, headers))
        assert seen["caller"] == "key:alice"


async def test_every_method_challenges_a_stranger(serve, knock, door):
    server = await serve(whoami, api_keys=KEYS)
    for headers, challenge in [
        ({}, 'Bearer realm="a2a"'),
        ({"X-API-Key": "alice"}, 'Bearer realm="a2a"'),
        ({"X-API-Key": KEYS["alice"][:-1]}, 'Bearer realm="a2a"'),
        ({"Authorization": f"Basic {KEYS['alice']}"}, 'Bearer realm="a2a"'),
        (bearer("guess"), 'Bearer realm="a2a", error="invalid_token"'),
    ]:
        wire = await knock(server, door, headers)
        for method in methods_at(wire):
            error = await refusal(wire.call(method, **request_about(method, "any")))
            assert (error.reason, status_of(wire, error)) == ("UNAUTHENTICATED", 401), method
            assert wire.reply_headers["www-authenticate"] == challenge


async def test_a_wrong_key_is_refused_even_where_none_is_needed(serve, knock, door):
    server = await serve(whoami, api_keys=KEYS, allow_anonymous=True)
    assert (await seen_by_agent(await knock(server, door)))["caller"] == ""
    wrong = await knock(server, door, {"X-API-Key": "old"})
    assert (await refusal(wrong.send("hi"))).reason == "UNAUTHENTICATED"


def look_up(headers):
    match headers.get("x-pass"):
        case "name":
            return "carol"
        case "whole":
            return Caller("dave", {"team": "red"}, scopes="read write")
        case "near":
            return Caller("erin", scopes="readonly")
        case "banned":
            raise PermissionDenied("not today")
        case "yes":
            return True


async def look_up_later(headers):
    return look_up(headers)


@pytest.mark.parametrize("function", [look_up, look_up_later])
async def test_a_custom_function_decides(serve, knock, door, function):
    server = await serve(whoami, authenticate=function, security_scheme=OWN_HEADER)
    named = await seen_by_agent(await knock(server, door, {"X-Pass": "name"}))
    assert named["caller"] == "custom:carol"
    assert "x-pass" not in named["headers"]
    whole = await seen_by_agent(await knock(server, door, {"X-Pass": "whole"}))
    assert (whole["claims"], whole["scopes"]) == ({"team": "red"}, ["read", "write"])
    for word, reason in [
        ("unknown", "UNAUTHENTICATED"),
        ("banned", "PERMISSION_DENIED"),
        ("yes", "INTERNAL_ERROR"),
    ]:
        wire = await knock(server, door, {"X-Pass": word})
        assert (await refusal(wire.send("hi"))).reason == reason


async def test_a_missing_scope_is_forbidden_and_named(serve, knock, door, issuer):
    server = await serve(
        whoami, authenticate=look_up, api_keys=KEYS, require_scope="read", **issuer.settings
    )
    for headers in (
        ALICE,
        {"X-Pass": "whole"},
        bearer(issuer.token(scope="write read")),
        bearer(issuer.token(scp=["read"])),
    ):
        assert (await seen_by_agent(await knock(server, door, headers)))["caller"]
    for headers in ({"X-Pass": "near"}, bearer(issuer.token(scope="readonly"))):
        wire = await knock(server, door, headers)
        error = await refusal(wire.send("hi"))
        assert (error.reason, status_of(wire, error)) == ("PERMISSION_DENIED", 403)
        assert 'error="insufficient_scope", scope="read"' in wire.reply_headers["www-authenticate"]


async def test_the_agent_sees_no_credential_even_with_no_authentication(serve, knock, door):
    headers = {"Cookie": "a=b", "Proxy-Authorization": "c", "X-Trace": "t", **ALICE, **bearer("d")}
    seen = await seen_by_agent(await knock(await serve(whoami), door, headers))
    assert {name.lower() for name in headers} & seen["headers"].keys() == {"x-trace"}


async def test_no_credential_reaches_a_log_an_error_or_the_store(
    serve, knock, issuer, caplog, tmp_path
):
    caplog.set_level(logging.DEBUG)
    passes = {"good-pass": "carol", None: None}
    server = await serve(
        whoami,
        store=f"sqlite:{tmp_path}/tasks.db",
        api_keys=KEYS,
        authenticate=lambda headers: passes[headers.get("x-pass")],
        security_scheme=OWN_HEADER,
        **issuer.settings,
    )
    good = [ALICE, bearer(KEYS["bob"]), bearer(issuer.token()), {"X-Pass": "good-pass"}]
    bad = [{"X-API-Key": "mistyped-key"}, bearer(issuer.token(exp=1)), {"X-Pass": "mistyped-pass"}]
    said = [repr(server.settings)]
    for door in DOORS:
        for headers in good:
            said.append(str(await (await knock(server, door, headers)).send("hi")))
        for headers in bad:
            error = await refusal((await knock(server, door, headers)).send("hi"))
            said.append(str(vars(error)))
    stored = b"".join(file.read_bytes() for file in tmp_path.iterdir()).decode("latin-1")
    assert "key:alice" in stored
    assert "authenticate raised KeyError" in caplog.text
    for headers in good + bad:
        [value] = headers.values()
        assert value.split()[-1] not in "".join([*said, caplog.text, stored])


async def test_the_card_says_what_is_enforced(serve, issuer, card_of):
    async def security(**settings):
        card = await card_of(await serve(whoami, **settings))
        return card.get("securitySchemes", {}), card.get("security")

    assert await security() == ({}, None)

    schemes, choices = await security(api_keys=KEYS, allow_anonymous=True)
    assert schemes["apiKey"]["apiKeySecurityScheme"] == {"location": "header", "name": "X-API-Key"}
    assert choices == [{"apiKey": []}, {"bearer": []}, {}]

    schemes, choices = await security(require_scope="read", **issuer.settings)
    assert schemes["oidc"]["openIdConnectUrl"] == f"{issuer.url}/.well-known/openid-configuration"
    assert choices == [{"oidc": ["read"]}]

    schemes, choices = await security(jwks_url=f"{issuer.url}/keys", **issuer.settings)
    assert (schemes["jwt"]["bearerFormat"], choices) == ("JWT", [{"jwt": []}])

    schemes, choices = await security(authenticate=look_up, security_scheme=OWN_HEADER)
    assert (schemes["custom"]["name"], choices) == ("X-Pass", [{"custom": []}])

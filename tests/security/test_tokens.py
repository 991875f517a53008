"""Bearer JWTs, from an issuer that the tests start."""

import asyncio
import base64
import json
import time
from types import SimpleNamespace

import pytest
from joserfc import jwk, jwt

from a2awire_server.security import tokens
from tests.security.doors import KEYS, seen_by_agent, whoami
from tests.security.issuer import AUDIENCE, bearer, new_key
from tests.support.wire import Refusal, refusal


@pytest.fixture
def clock(monkeypatch):
    """The verifier's monotonic clock, which stands still until a test moves it."""
    fake = SimpleNamespace(now=0, time=time.time, monotonic=lambda: fake.now)
    monkeypatch.setattr(tokens, "time", fake)
    return fake


@pytest.fixture
async def outcome(serve, dial, issuer):
    """`await outcome(token)` is the caller that a server sees, or the reason for its refusal."""
    server = await serve(whoami, **issuer.settings)

    async def present(token):
        try:
            wire = await dial(server, "rest", headers=bearer(token))
            return (await seen_by_agent(wire))["caller"]
        except Refusal as error:
            return error.reason

    return present


def encoded(value):
    return base64.urlsafe_b64encode(json.dumps(value).encode()).decode().rstrip("=")


async def test_only_a_sound_token_passes(serve, knock, door, issuer):
    server, now = await serve(whoami, **issuer.settings), int(time.time())
    good = issuer.token(team="red", aud=["other", AUDIENCE], scope="a b")
    seen = await seen_by_agent(await knock(server, door, bearer(good)))
    assert (seen["caller"], seen["scopes"]) == ("jwt:alice", ["a", "b"])
    assert seen["claims"]["team"] == "red"

    head, _, signature = good.split(".")
    public = jwk.OctKey.import_key(json.dumps(issuer.keys[0].as_dict(private=False)))
    unsound = {
        "other issuer": issuer.token(iss=issuer.url + "/"),
        "no issuer": issuer.token(iss=None),
        "other audience": issuer.token(aud=AUDIENCE + ".evil"),
        "no audience": issuer.token(aud=None),
        "expired": issuer.token(exp=now - 2 * tokens.CLOCK_SKEW),
        "no expiry": issuer.token(exp=None),
        "not yet valid": issuer.token(nbf=now + 3600),
        "no subject": issuer.token(sub=None),
        "unprintable subject": issuer.token(sub="a\0b"),
        "other key": issuer.token(new_key("first")),
        "altered": f"{head}.{encoded(issuer.claims(sub='root'))}.{signature}",
        "unsigned": f"{encoded({'alg': 'none'})}.{encoded(issuer.claims())}.",
        "HMAC": jwt.encode({"alg": "HS256", "kid": "first"}, issuer.claims(), public),
        "not a JWT": "a.b.c",
    }
    for fault, token in unsound.items():
        wire = await knock(server, door, bearer(token))
        assert (await refusal(wire.send("hi"))).reason == "UNAUTHENTICATED", fault


@pytest.mark.filterwarnings("ignore:EdDSA is deprecated")
async def test_every_listed_algorithm_passes_and_a_shared_secret_does_not(issuer, outcome):
    rsa, edwards = jwk.RSAKey.generate_key(2048), jwk.OKPKey.generate_key("Ed25519")
    curves = {f"ES{n}": jwk.ECKey.generate_key(f"P-{m}") for n, m in [(256, 256), (384, 384)]}
    curves["ES512"] = jwk.ECKey.generate_key("P-521")
    secret = jwk.OctKey.generate_key(256)
    issuer.keys = [rsa, edwards, *curves.values()]
    issuer.foreign_members = [{"kty": "future"}, "junk", secret.as_dict(private=True)]
    for alg in tokens.ALGORITHMS:
        key = curves.get(alg) or (edwards if alg.startswith("Ed") else rsa)
        assert await outcome(issuer.token(key, alg)) == "jwt:alice", alg
    assert await outcome(issuer.token(secret, "HS256")) == "UNAUTHENTICATED"


async def test_a_subject_cannot_pass_for_the_name_on_a_key(serve, dial, issuer):
    server = await serve(whoami, api_keys=KEYS, jwks_url=f"{issuer.url}/keys", **issuer.settings)
    task = await (await dial(server, headers=bearer(KEYS["alice"]))).send("mine")
    namesake = await dial(server, headers=bearer(issuer.token(sub="alice")))
    assert (await refusal(namesake.get(task["id"]))).reason == "TASK_NOT_FOUND"


async def test_keys_are_fetched_once_however_many_ask(issuer, outcome, clock):
    forged = [issuer.token(new_key(f"made-up-{n}")) for n in range(5)]
    results = await asyncio.gather(*map(outcome, [issuer.token()] * 5 + forged))
    assert results == ["jwt:alice"] * 5 + ["UNAUTHENTICATED"] * 5
    assert await outcome(forged[0]) == "UNAUTHENTICATED"
    clock.now += tokens.FRESH_SECONDS
    assert (await outcome(issuer.token()), issuer.fetches) == ("jwt:alice", 1)


@pytest.mark.parametrize("kid", ["second", "first", None])
async def test_a_new_key_is_taken_up_and_the_old_one_dropped(issuer, outcome, clock, kid):
    old = issuer.token()
    assert await outcome(old) == "jwt:alice"
    issuer.keys = [new_key(kid)]
    clock.now += tokens.REFETCH_GAP_SECONDS
    assert await outcome(issuer.token()) == "jwt:alice"
    assert await outcome(old) == "UNAUTHENTICATED"


async def test_a_withdrawn_key_fails_on_the_first_call_after_the_cache_ages(issuer, outcome, clock):
    old = issuer.token()
    assert await outcome(old) == "jwt:alice"
    issuer.keys = [new_key("second")]
    clock.now += tokens.FRESH_SECONDS + 1
    assert await outcome(old) == "UNAUTHENTICATED"


async def test_known_keys_outlast_an_outage_by_a_day(issuer, outcome, clock):
    assert await outcome(issuer.token()) == "jwt:alice"
    issuer.down = True
    clock.now = tokens.USABLE_SECONDS
    assert await outcome(issuer.token()) == "jwt:alice"
    assert await outcome(issuer.token(new_key("first"))) == "UNAUTHENTICATED"
    assert await outcome(issuer.token(new_key("second"))) == "UNAVAILABLE"
    clock.now += 1
    assert await outcome(issuer.token()) == "UNAVAILABLE"
    issuer.down = False
    clock.now += tokens.REFETCH_GAP_SECONDS
    assert await outcome(issuer.token()) == "jwt:alice"


async def test_an_issuer_that_is_down_is_an_outage_not_a_bad_token(serve, knock, door, issuer):
    issuer.down = True
    wire = await knock(await serve(whoami, **issuer.settings), door, bearer(issuer.token()))
    error = await refusal(wire.send("hi"))
    assert (error.reason, float(error.retry_delay.removesuffix("s"))) == ("UNAVAILABLE", 5)

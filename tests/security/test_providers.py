"""Tokens with the claims that each provider documents, signed by the tests' issuer.

The values are made up. The shapes are from Auth0's "Access Token Profiles" and "ID Token
Structure"; Keycloak's TokenUtil and DefaultTokenManager; Entra's two claims references; Okta's
guide to custom claims; Cognito's pages on the access and the ID token; and Google's "Authentication
for push subscriptions" and its client library's TokenPayload.
"""

import pytest
from joserfc import jwk, jwt

from tests.security.doors import seen_by_agent, whoami
from tests.security.issuer import AUDIENCE, bearer
from tests.support.wire import refusal

KEY = jwk.RSAKey.generate_key(2048, {"kid": "rsa", "use": "sig"})
CLIENT = "4f1b7c0e"  # the second audience that the server is given
LOGOUT = {"events": {"http://schemas.openid.net/event/backchannel-logout": {}}}
AUTH0_USER = {"sub": "auth0|7c21"}
AUTH0_APP = {"sub": "c@clients", "gty": "client-credentials", "azp": "c"}
ENTRA = {"tid": "t", "uti": "u", "oid": "o", "aio": "a", "ver": "2.0", "aud": CLIENT}
COGNITO = {"aud": None, "token_use": "access", "client_id": CLIENT}
GOOGLE_ACCOUNT = {"sub": "1078", "azp": "1078"}
GOOGLE_USER = {"aud": CLIENT, "azp": "52-k.apps.googleusercontent.com", "name": "Alice"}
EMAIL = {"email": "alice@example.com", "email_verified": True}

# The header's `typ`, the claims beyond the usual ones, and the scopes that they grant.
ACCESS_TOKENS = {
    "Auth0, for an app": ("JWT", AUTH0_APP | {"scope": "use"}, ["use"]),
    "Auth0, for an app with no scope": ("JWT", AUTH0_APP, []),
    "Auth0, for a user": (
        "JWT",
        AUTH0_USER | {"aud": [AUDIENCE, "/userinfo"], "azp": "c", "scope": "openid use"},
        ["openid", "use"],
    ),
    "Auth0, for a user with no scope": ("JWT", AUTH0_USER | {"azp": "c", "permissions": []}, []),
    "Auth0, by RFC 9068": ("at+jwt", AUTH0_USER | {"client_id": "c", "scope": "use"}, ["use"]),
    "Keycloak": ("JWT", {"typ": "Bearer", "aud": ["account", AUDIENCE], "scope": "use"}, ["use"]),
    "Keycloak, with a nonce": ("JWT", {"typ": "Bearer", "azp": "c", "nonce": "n"}, []),
    "Entra, for a user": ("JWT", ENTRA | {"azp": "c", "scp": "use", "roles": ["x"]}, ["use"]),
    "Entra, for an app": ("JWT", ENTRA | {"azp": "c", "idtyp": "app", "roles": ["use"]}, ["use"]),
    "Entra 1.0": ("JWT", ENTRA | {"ver": "1.0", "appid": "c", "roles": ["use"]}, ["use"]),
    "Okta": (None, {"ver": 1, "jti": "AT.1", "cid": "c", "uid": "u", "scp": ["use"]}, ["use"]),
    "Cognito": (None, COGNITO | {"username": "a", "scope": "agent/use"}, ["agent/use"]),
    "Cognito, for this API": (None, COGNITO | {"aud": AUDIENCE, "client_id": "x"}, []),
    "Google, for a service account": ("JWT", GOOGLE_ACCOUNT | EMAIL, []),
    "Google, with no email": ("JWT", GOOGLE_ACCOUNT, []),
}
# Each has an audience that the server takes, unless that is its fault.
OTHER_TOKENS = {
    "Auth0 ID": ("JWT", AUTH0_USER | EMAIL | {"aud": CLIENT, "name": "Alice"}, "an ID"),
    "Auth0 ID, with no profile": ("JWT", AUTH0_USER | {"aud": CLIENT}, "an ID"),
    "any ID with a nonce": ("JWT", {"aud": CLIENT, "nonce": "n"}, "an ID"),
    "typed logout": ("logout+jwt", {"sid": "s"} | LOGOUT, "an ID"),
    "untyped logout": ("JWT", LOGOUT, "an ID"),
    "Keycloak ID": ("JWT", {"typ": "ID", "azp": "c"}, "an ID"),
    "Keycloak refresh": ("JWT", {"typ": "Refresh", "scope": "use"}, "an ID"),
    "Keycloak offline": ("JWT", {"typ": "Offline", "scope": "use"}, "an ID"),
    "Keycloak, for DPoP": ("JWT", {"typ": "DPoP", "cnf": {"jkt": "k"}}, "bound to"),
    "Keycloak, for mutual TLS": ("JWT", {"typ": "Bearer", "cnf": {"x5t#S256": "k"}}, "bound to"),
    "Entra ID": ("JWT", ENTRA | {"roles": ["use"]}, "an ID"),
    "Entra ID, with no profile": ("JWT", ENTRA | {"tid": None, "oid": None}, "an ID"),
    "Okta ID": (None, {"ver": 1, "jti": "ID.1", "amr": ["pwd"], "idp": "i"}, "an ID"),
    "Cognito ID": (None, {"aud": CLIENT, "token_use": "id", "cognito:username": "a"}, "an ID"),
    "Cognito, for another client": (None, COGNITO | {"client_id": "x"}, "'x'"),
    "Cognito, for another API": (None, COGNITO | {"aud": "x"}, "'x'"),
    "Google, for a user": ("JWT", GOOGLE_USER | EMAIL | {"at_hash": "h"}, "an ID"),
    "Google, from its sign-in button": ("JWT", GOOGLE_USER | EMAIL | {"jti": "j"}, "an ID"),
    "a client id alone": ("at+jwt", {"aud": None, "client_id": CLIENT}, "no audience"),
}


@pytest.fixture
async def presenting(serve, dial, issuer):
    issuer.keys = [KEY]
    server = await serve(whoami, jwt_issuer=issuer.url, jwt_audience=[AUDIENCE, CLIENT])

    def present(header_type, claims):
        header = {"alg": "RS256", "kid": KEY.kid} | ({"typ": header_type} if header_type else {})
        token = jwt.encode(header, issuer.claims(**claims), KEY, default_type=None)
        return dial(server, "rest", headers=bearer(token))

    return present


async def test_access_tokens_pass_with_their_scopes(presenting):
    for name, (header_type, claims, scopes) in ACCESS_TOKENS.items():
        seen = await seen_by_agent(await presenting(header_type, claims))
        caller = f"jwt:{claims.get('sub', 'alice')}"
        assert (seen["caller"], seen["scopes"]) == (caller, scopes), name


async def test_other_tokens_are_refused_with_the_reason(presenting):
    for name, (header_type, claims, reason) in OTHER_TOKENS.items():
        error = await refusal((await presenting(header_type, claims)).send(name))
        assert (error.reason, reason in error.message) == ("UNAUTHENTICATED", True), name


async def test_only_the_named_callers_pass(serve, dial, issuer):
    server = await serve(whoami, jwt_caller=["1078", EMAIL["email"]], **issuer.settings)
    for claims in (GOOGLE_ACCOUNT, EMAIL):
        assert await seen_by_agent(await dial(server, headers=bearer(issuer.token(**claims))))
    for claims in ({}, EMAIL | {"email_verified": False}):
        wire = await dial(server, headers=bearer(issuer.token(**claims)))
        assert (await refusal(wire.send("hi"))).reason == "PERMISSION_DENIED"


async def test_the_log_names_both_spellings_of_an_issuer(serve, knock, door, issuer, caplog):
    token = issuer.token(iss=f"{issuer.url}/")
    await refusal(
        (await knock(await serve(whoami, **issuer.settings), door, bearer(token))).send("a")
    )
    [line] = [words for name, _, words in caplog.record_tuples if name == "a2awire.auth"]
    assert f"'{issuer.url}/'" in line and f"'{issuer.url}'" in line and "from 127.0.0.1:" in line

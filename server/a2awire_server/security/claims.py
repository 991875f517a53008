"""What a signed token's claims mean. Identity providers each spell them in a way of their own."""

import base64
import hashlib
from collections.abc import Mapping
from typing import Any

Claims = Mapping[str, Any]

# In the header (RFC 9068), in Keycloak's `typ` claim, and in Cognito's `token_use`.
_ACCESS_TYPES = {"at+jwt", "bearer", "dpop", "access"}
_OTHER_TYPES = {"id", "id_token", "id_token+jwt", "logout", "logout+jwt", "secevent+jwt"}
_OTHER_TYPES |= {"refresh", "offline"}
# OpenID Connect defines these for ID tokens alone.
_ID_TOKEN_CLAIMS = {"nonce", "at_hash", "c_hash"}
# Where an access token names the application that holds it.
_CLIENT_CLAIMS = {"azp", "appid", "client_id"}


def is_access_token(header: Claims, claims: Claims) -> bool:
    """False if anything marks it as an ID, logout or refresh token.

    One with no mark either way passes, as a Google service account's does.
    """
    marks = (header.get("typ"), claims.get("typ"), claims.get("token_use"))
    types = {str(mark).lower().removeprefix("application/") for mark in marks}
    if types & _OTHER_TYPES or "events" in claims:
        return False
    # Before the nonce is looked at: Keycloak and Azure AD B2C have put one in access tokens.
    if types & _ACCESS_TYPES or "scope" in claims or "scp" in claims:
        return True
    return not (claims.keys() & _ID_TOKEN_CLAIMS or _is_untyped_id_token(claims))


def _is_untyped_id_token(claims: Claims) -> bool:
    """These providers give an ID token no type, and a nonce only if its client asks for one."""
    is_okta = str(claims.get("jti")).startswith("ID.")
    # A user's token was given to an OAuth client. A service account's names the account there.
    is_google = str(claims.get("azp")).endswith(".apps.googleusercontent.com")
    # Their access tokens always name their application. Auth0 writes a user as "connection|id".
    is_entra_or_auth0 = "uti" in claims or "|" in str(claims.get("sub"))
    return is_okta or is_google or (is_entra_or_auth0 and not claims.keys() & _CLIENT_CLAIMS)


def may_be_presented(claims: Claims, certificate: bytes | None) -> bool:
    """False for a token that is bound to a key, unless that of the caller's certificate (RFC 8705).

    Its issuer has promised that a stolen copy is useless, and DPoP proofs are not checked here.
    """
    if not (binding := claims.get("cnf")):
        return True
    if not (certificate and isinstance(binding, dict)):
        return False
    thumbprint = base64.urlsafe_b64encode(hashlib.sha256(certificate).digest()).rstrip(b"=")
    return binding.get("x5t#S256") == thumbprint.decode()


def audiences_of(claims: Claims) -> frozenset[str]:
    # Cognito's access tokens have no audience, and are checked by their app client.
    is_cognito = "aud" not in claims and claims.get("token_use") == "access"
    return strings(claims.get("client_id" if is_cognito else "aud"))


def scopes_of(claims: Claims) -> frozenset[str]:
    # Entra grants scopes to users only. What an application may do is in its roles.
    granted = next((claims[name] for name in ("scope", "scp", "roles") if claims.get(name)), None)
    return strings(granted.split() if isinstance(granted, str) else granted)


def strings(claim: Any) -> frozenset[str]:
    """A claim that may be one string or a list of them."""
    items = claim if isinstance(claim, list) else [claim]
    return frozenset(item for item in items if isinstance(item, str))

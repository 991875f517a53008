"""The settings of a connection."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from a2awire_protocol import InvalidArgument, names

FilePath = str | os.PathLike[str]

BINDINGS = {
    "grpc": names.GRPC,
    "rest": names.REST,
    "http+json": names.REST,
    "jsonrpc": names.JSONRPC,
    "json-rpc": names.JSONRPC,
}


@dataclass(frozen=True)
class ClientCredentials:
    """OAuth 2 client credentials. `token_url` defaults to the card's, if its host is trusted."""

    client_id: str
    client_secret: str = field(repr=False)
    token_url: str | None = None
    scopes: Sequence[str] = ()
    audience: str | None = None


@dataclass(frozen=True, kw_only=True)
class Options:
    """What `connect` takes as keywords. Times are in seconds."""

    binding: str | None = None  # grpc, rest or jsonrpc; by default the card's first that answers
    version: str | None = None  # "1.0" or "0.3", to insist on one
    tenant: str | None = None  # in place of the interface's
    extensions: Sequence[str] = ()  # URIs to ask for on every call

    api_key: str | None = field(default=None, repr=False)
    bearer: str | None = field(default=None, repr=False)
    oauth: ClientCredentials | None = None
    headers: Mapping[str, str] | None = field(default=None, repr=False)  # guarded as credentials
    cert: FilePath | None = None  # a client certificate, as PEM
    key: FilePath | None = None  # its private key, unless `cert` holds that too
    ca: FilePath | None = None  # the authorities to trust, in place of the system's
    allow_hosts: Sequence[str] = ()  # more hosts that may receive credentials
    allow_plaintext: bool = False  # use a plain interface although the card came over TLS
    card_keys: Sequence[FilePath | bytes] | None = None  # one of these must have signed the card
    cache_card: bool = True

    timeout: float | None = None  # for send, stream, subscribe and wait, which last as a task does
    request_timeout: float | None = 60  # for every other call
    connect_timeout: float = 10
    retries: int = 5  # of a call that is safe to repeat
    reconnects: int = 12  # failures in a row before a stream gives up: about a minute
    backoff: float = 0.25  # the first pause; each is twice the last, up to 32 times this
    # A task of 64 MiB grows by a third in base64, and by more where JSON escapes its text.
    max_response_bytes: int = 256 * 2**20

    def __post_init__(self) -> None:
        if self.binding and self.binding.lower() not in BINDINGS:
            raise InvalidArgument.at("binding", "must be grpc, rest or jsonrpc")
        if self.bearer and self.oauth:
            raise InvalidArgument.at("bearer", "cannot be given together with oauth")
        if self.key and not self.cert:
            raise InvalidArgument.at("key", "needs cert")
        for name in ("extensions", "allow_hosts", "card_keys"):
            if isinstance(getattr(self, name), str | bytes | os.PathLike):
                raise InvalidArgument.at(name, "must be a list")

"""An agent inside a FastAPI service, with an OAuth callback that resumes its paused task.

Register http://localhost:8000/oauth/callback with an OpenID Connect provider, and then:

    pip install fastapi
    export OAUTH_ISSUER=https://id.example.com OAUTH_CLIENT_ID=... OAUTH_CLIENT_SECRET=...
    uvicorn fastapi_mount:app --timeout-graceful-shutdown 5
    a2awire chat -a localhost:8000/agent

Sign-ins under way are kept in memory. After a restart, any message to the task gets a new link.
With several replicas, keep them in the service's database.
"""

import base64
import hashlib
import os
import secrets
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any, NamedTuple

import aiohttp
from fastapi import FastAPI, HTTPException
from fastapi.responses import PlainTextResponse
from yarl import URL

from a2awire_protocol import A2AError
from a2awire_server import AuthRequired, Failed, Server, Turn, agent

ISSUER = os.environ["OAUTH_ISSUER"].rstrip("/")
CLIENT_ID, CLIENT_SECRET = os.environ["OAUTH_CLIENT_ID"], os.environ["OAUTH_CLIENT_SECRET"]
CALLBACK = os.environ.get("OAUTH_CALLBACK", "http://localhost:8000/oauth/callback")
SIGN_IN_SECONDS = 600


class SignIn(NamedTuple):
    task_id: str
    verifier: str
    expires: float


provider: dict[str, Any] = {}  # its endpoints
sign_ins: dict[str, SignIn] = {}  # by `state`
tokens: dict[str, str | None] = {}  # by task id, and None if refused; never stored with the task


@agent
async def profile(turn: Turn) -> dict[str, Any]:
    """Fetches your profile, once you have signed in."""
    task_id = turn.message.task_id
    if task_id not in tokens:
        raise AuthRequired(f"Sign in at {start_sign_in(task_id)}", out_of_band=True)
    if not (token := tokens.pop(task_id)):
        raise Failed("The sign-in was refused.")
    headers = {"Authorization": f"Bearer {token}"}
    return await fetch_json("GET", provider["userinfo_endpoint"], headers=headers)


def start_sign_in(task_id: str) -> URL:
    now = time.monotonic()
    for state, earlier in list(sign_ins.items()):
        if earlier.expires < now or earlier.task_id == task_id:
            del sign_ins[state]
    # Anyone can call the callback. Only this random `state` ties a call to a task.
    state, verifier = secrets.token_urlsafe(32), secrets.token_urlsafe(32)
    sign_ins[state] = SignIn(task_id, verifier, now + SIGN_IN_SECONDS)
    challenge = base64.urlsafe_b64encode(hashlib.sha256(verifier.encode()).digest())
    return URL(provider["authorization_endpoint"]).update_query(
        response_type="code",
        client_id=CLIENT_ID,
        redirect_uri=CALLBACK,
        scope="openid profile",
        state=state,
        code_challenge=challenge.decode().rstrip("="),
        code_challenge_method="S256",
    )


server = Server(profile, grpc_port=None)


@asynccontextmanager
async def lifespan(_: FastAPI) -> AsyncIterator[None]:
    provider.update(await fetch_json("GET", f"{ISSUER}/.well-known/openid-configuration"))
    async with server:  # a mounted app gets no lifespan of its own
        yield


app = FastAPI(lifespan=lifespan)
app.mount("/agent", server.app)


@app.get("/oauth/callback", response_class=PlainTextResponse)
async def callback(state: str, code: str | None = None) -> str:
    # Whoever opens the link signs in for the task's caller. A service that has its own login
    # should also check here that the browser's user is that caller.
    sign_in = sign_ins.pop(state, None)
    if sign_in is None or sign_in.expires < time.monotonic():
        raise HTTPException(400, "This link is unknown, used or too old. Ask the agent again.")
    token = tokens[sign_in.task_id] = await redeem(code, sign_in.verifier) if code else None
    try:
        await server.resume(sign_in.task_id)
    except A2AError:
        tokens.pop(sign_in.task_id, None)
        raise HTTPException(409, "The task cannot go on. It may have been canceled.") from None
    return "Signed in. You can close this page." if token else "You were not signed in."


async def redeem(code: str, verifier: str) -> str | None:
    form = {"grant_type": "authorization_code", "code": code, "code_verifier": verifier}
    form |= {"redirect_uri": CALLBACK, "client_id": CLIENT_ID, "client_secret": CLIENT_SECRET}
    try:
        answer = await fetch_json("POST", provider["token_endpoint"], data=form)
    except (aiohttp.ClientError, TimeoutError):
        return None
    return answer.get("access_token")


async def fetch_json(method: str, url: str, **options: Any) -> dict[str, Any]:
    timeout = aiohttp.ClientTimeout(total=30)
    async with aiohttp.request(method, url, timeout=timeout, **options) as response:
        response.raise_for_status()
        return dict(await response.json())

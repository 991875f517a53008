import base64
import hashlib
import socket
from types import SimpleNamespace

import aiohttp
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as WebServer
from yarl import URL

from a2awire_client import connect
from a2awire_protocol import lifecycle, to_json
from tests.support.hosting import hosted


def provider_app():
    """An OpenID Connect provider whose user always consents."""
    routes, challenges = web.RouteTableDef(), {}

    @routes.get("/.well-known/openid-configuration")
    async def configuration(request):
        names = ("authorization", "token", "userinfo")
        return web.json_response({f"{n}_endpoint": f"{request.url.origin()}/{n}" for n in names})

    @routes.get("/authorization")
    async def authorize(request):
        query, code = request.query, f"code-{len(challenges)}"
        challenges[code] = query["code_challenge"]
        raise web.HTTPFound(URL(query["redirect_uri"]).with_query(state=query["state"], code=code))

    @routes.post("/token")
    async def token(request):
        form = await request.post()
        digest = hashlib.sha256(form["code_verifier"].encode()).digest()
        challenge = base64.urlsafe_b64encode(digest).decode().rstrip("=")
        if (form["client_secret"], challenge) != ("secret", challenges.get(form["code"])):
            raise web.HTTPBadRequest
        return web.json_response({"access_token": "the-token"})

    @routes.get("/userinfo")
    async def userinfo(request):
        assert request.headers["authorization"] == "Bearer the-token"
        return web.json_response({"sub": "user-1"})

    app = web.Application()
    app.add_routes(routes)
    return app


@pytest.fixture
async def service(example):
    async with WebServer(provider_app()) as provider:
        listener = socket.create_server(("127.0.0.1", 0))
        url = URL(f"http://127.0.0.1:{listener.getsockname()[1]}")
        module = example(
            "fastapi_mount",
            OAUTH_ISSUER=str(provider.make_url("/")),
            OAUTH_CLIENT_ID="service",
            OAUTH_CLIENT_SECRET="secret",
            OAUTH_CALLBACK=str(url / "oauth/callback"),
        )
        async with hosted(module.app, listener), connect(str(url / "agent")) as remote:
            yield SimpleNamespace(remote=remote, callback=url / "oauth/callback", module=module)


def link_in(question):
    return URL(question.split()[-1])


async def visit(url):
    async with aiohttp.request("GET", url) as response:
        return response.status


async def test_the_callback_resumes_the_task_on_the_same_stream(service):
    async for update in service.remote.stream("Who am I?"):
        if update.state == lifecycle.AUTH_REQUIRED:
            link = link_in(update.question)
            assert await visit(link) == 200
    assert update.result.data == [{"sub": "user-1"}]
    assert b"the-token" not in to_json(await service.remote.get(update.task.id))
    assert await visit(link) == 400


async def test_only_the_newest_state_of_a_task_is_taken(service):
    first = await service.remote.send("Who am I?")
    second = await service.remote.send("Again", task_id=first.task.id)
    for state in ("", "guess", first.task.id, link_in(first.question).query["state"]):
        assert await visit(service.callback.with_query(state=state, code="code-0")) == 400
    assert (await service.remote.get(first.task.id)).status.state == lifecycle.AUTH_REQUIRED
    assert await visit(link_in(second.question)) == 200


@pytest.mark.parametrize("answer", [{"error": "access_denied"}, {"code": "never-issued"}])
async def test_a_refused_sign_in_fails_the_task(service, answer):
    paused = await service.remote.send("Who am I?")
    state = link_in(paused.question).query["state"]
    await visit(service.callback.with_query(answer | {"state": state}))
    task = (await service.remote.wait(paused.task.id)).task
    assert task.status.state == lifecycle.FAILED
    assert "refused" in task.status.message.parts[0].text


async def test_an_old_link_is_refused(service):
    service.module.SIGN_IN_SECONDS = -1
    assert await visit(link_in((await service.remote.send("Who am I?")).question)) == 400


async def test_a_canceled_task_keeps_no_token(service):
    paused = await service.remote.send("Who am I?")
    await service.remote.cancel(paused.task.id)
    assert await visit(link_in(paused.question)) == 409
    assert service.module.tokens == {}

"""Logs, health and the OpenAPI document."""

import json
import logging

import aiohttp
import jsonschema
import pytest
from openapi_spec_validator import validate

from a2awire_protocol.routes import METHODS
from a2awire_server import agent
from a2awire_server.runtime.logs import JsonFormatter
from tests.support.wire import message


async def fetch(url):
    async with aiohttp.ClientSession() as session, session.get(url) as response:
        return response.status, await response.text()


async def test_health_and_no_metrics_by_default(serve):
    server = await serve(agent(lambda turn: None))
    statuses = [(await fetch(f"{server.url}/{p}"))[0] for p in ("healthz", "readyz", "metrics")]
    assert statuses == [200, 200, 404]


async def test_json_logs_name_the_task(serve, dial, caplog):
    @agent
    async def chatty(turn):
        logging.getLogger("mine").warning("two\nlines")

    caplog.handler.setFormatter(JsonFormatter())
    task = await (await dial(await serve(chatty))).send("confidential")
    [entry] = [json.loads(line) for line in caplog.text.splitlines() if "mine" in line]
    assert (entry["task_id"], entry["message"]) == (task["id"], "two\nlines")


async def test_the_openapi_document_is_valid_and_true(serve, dial):
    @agent
    async def mixed(turn):
        return "text", {"n": 1}, b"raw"

    server = await serve(mixed, api_keys="a:key", jwt_issuer="http://127.0.0.1:1", jwt_audience="x")
    document = json.loads((await fetch(f"{server.url}/openapi.json"))[1])
    validate(document)
    operations = {o["operationId"]: o for path in document["paths"].values() for o in path.values()}
    assert operations.keys() == METHODS.keys()
    assert document["components"]["securitySchemes"]["apiKey"]["name"] == "X-API-Key"

    def check(holder, instance):
        schema = holder["content"]["application/a2a+json"]["schema"]
        jsonschema.validate(instance, schema | {"components": document["components"]})

    wire = await dial(server, "rest", headers={"X-API-Key": "key"})
    for method, request in [("SendMessage", {"message": message("hi")}), ("ListTasks", {})]:
        check(operations[method]["responses"]["200"], await wire.call(method, **request))
    with pytest.raises(jsonschema.ValidationError):
        check(operations["SendMessage"]["requestBody"], {"message": message({})})

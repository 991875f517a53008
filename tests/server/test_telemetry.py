"""Traces and metrics, by OTLP and for Prometheus."""

import asyncio
import signal

import grpc
import pytest
from aiohttp import web
from opentelemetry.proto.collector.metrics.v1 import metrics_service_pb2
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2

from a2awire_server import InputRequired, agent
from a2awire_server.runtime.telemetry_sdk import _exporters
from tests.support.metrics import scrape
from tests.support.postgres import free_port
from tests.support.processes import ROOT
from tests.support.wire import BINDINGS, output_of, refusal

RELAY = """
from a2awire_client import connect
from a2awire_server import agent

@agent
async def relay(turn):
    url, binding = turn.text.split()
    async with connect(url, binding=binding) as remote:
        return (await remote.send("confidential")).text
"""


COUNTER = """
from opentelemetry import baggage, metrics
from a2awire_server import agent

greetings = metrics.get_meter("mine").create_counter("greetings")

@agent
async def greeter(turn):
    greetings.add(1)
    return baggage.get_baggage("plan")
"""


@pytest.fixture
async def collector():
    """An OTLP endpoint: its URL, and the spans and the names of the metrics that it was sent."""
    spans, metrics = [], set()

    async def traces(request):
        sent = trace_service_pb2.ExportTraceServiceRequest.FromString(await request.read())
        spans.extend(s for r in sent.resource_spans for scope in r.scope_spans for s in scope.spans)
        return web.Response()

    async def measures(request):
        sent = metrics_service_pb2.ExportMetricsServiceRequest.FromString(await request.read())
        scopes = [scope for r in sent.resource_metrics for scope in r.scope_metrics]
        metrics.update(metric.name for scope in scopes for metric in scope.metrics)
        return web.Response()

    app = web.Application()
    app.add_routes([web.post("/v1/traces", traces), web.post("/v1/metrics", measures)])
    runner = web.AppRunner(app, shutdown_timeout=0.01)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    yield f"http://127.0.0.1:{runner.addresses[0][1]}", spans, metrics
    await runner.cleanup()


async def test_a_trace_goes_from_the_caller_through_the_agent_to_the_next(
    spawn, dial, tmp_path, collector
):
    url, spans, metrics = collector
    (tmp_path / "relay.py").write_text(RELAY)
    options = {"env": {"OTEL_EXPORTER_OTLP_ENDPOINT": url, "A2AWIRE_OTLP": "1"}}
    first, second = await asyncio.gather(
        spawn("relay.py", **options), spawn(ROOT / "examples" / "echo.py", **options)
    )
    for number, binding in enumerate(BINDINGS, 1):
        wire = await dial(first, binding, headers={"traceparent": f"00-{number:032}-{7:016}-01"})
        assert output_of(await wire.send(f"{second.url} {binding}")) == "confidential"
    for server in (first, second):
        server.signal(signal.SIGTERM)
        await server.exited()

    send = "lf.a2a.v1.A2AService/SendMessage"
    for number in (1, 2, 3):
        children = {s.parent_span_id.hex(): s for s in spans if s.trace_id.hex() == f"{number:032}"}
        chain = [children[f"{7:016}"]]
        while following := children.get(chain[-1].span_id.hex()):
            chain.append(following)
        kinds = [span.SpanKind.Name(span.kind).removeprefix("SPAN_KIND_") for span in chain]
        assert kinds == ["SERVER", "INTERNAL", "CLIENT", "SERVER", "INTERNAL"]
        assert [chain[0].name, chain[1].name, chain[3].name] == [send, "a2awire.turn", send]
    assert "confidential" not in str(spans)
    assert {"a2awire.call.duration", "a2awire.task.states", "a2awire.webhooks.backlog"} <= metrics


async def test_prometheus_metrics(serve, dial):
    @agent
    async def worker(turn):
        if turn.text == "ask":
            raise InputRequired("?")
        await asyncio.Future()

    server = await serve(worker, prometheus=True, max_running=1, webhook_allow="127.0.0.1")
    wire = await dial(server)
    dead_hook = {"taskPushNotificationConfig": {"url": f"http://127.0.0.1:{free_port()}/"}}
    await wire.send("ask", configuration=dead_hook)
    await (await wire.stream("work")).until("working")
    await wire.submit("queued")
    await refusal(wire.get("none"))

    value = await scrape(server)
    gauges = ("tasks_running", "tasks_queued", "streams_open", "webhooks_backlog")
    assert [value(f"a2awire_{gauge}") for gauge in gauges] == [1, 1, 1, 3]
    states = ("submitted", "working", "input-required")
    assert [value("a2awire_task_states_total", a2a_task_state=s) for s in states] == [3, 2, 1]
    calls = "a2awire_call_duration_seconds_count"
    assert value(calls, rpc_method="SendMessage", a2a_binding="GRPC", a2a_outcome="OK") == 2
    assert value(calls, a2a_outcome="TASK_NOT_FOUND") == 1
    assert value("a2awire_turn_duration_seconds_count", a2a_task_state="input-required") == 1


async def test_metrics_go_by_grpc_with_the_agent_s_own_and_no_traces(spawn, dial, tmp_path, exits):
    sent = {}

    class Collector(grpc.GenericRpcHandler):
        def service(self, details):
            async def export(request, context):
                sent[details.method] = request
                return b""

            return grpc.unary_unary_rpc_method_handler(export)

    collector = grpc.aio.server(handlers=[Collector()])
    port = collector.add_insecure_port("127.0.0.1:0")
    await collector.start()
    exits.push_async_callback(collector.stop, None)
    (tmp_path / "greeter.py").write_text(COUNTER)
    variables = {
        "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{port}",
        "OTEL_EXPORTER_OTLP_PROTOCOL": "grpc",
        "OTEL_TRACES_EXPORTER": "none",
    }
    server = await spawn("greeter.py", "--otlp", "--store=memory", env=variables)
    wire = await dial(server, headers={"baggage": "plan=gold"})
    assert output_of(await wire.send("hi")) == "gold"
    server.signal(signal.SIGTERM)
    await server.exited()
    [(method, body)] = sent.items()
    [exported] = metrics_service_pb2.ExportMetricsServiceRequest.FromString(body).resource_metrics
    names = {metric.name for scope in exported.scope_metrics for metric in scope.metrics}
    assert "MetricsService" in method and {"greetings", "a2awire.call.duration"} <= names


@pytest.mark.parametrize(
    ("variables", "modules"),
    [
        ({"TRACES_EXPORTER": ""}, ["proto.http"]),
        ({"TRACES_EXPORTER": "None"}, []),
        ({"TRACES_EXPORTER": "console, unheard-of"}, ["sdk.trace"]),
        ({"EXPORTER_OTLP_PROTOCOL": "http/json"}, ["proto.http"]),
        (
            {"EXPORTER_OTLP_PROTOCOL": "http/json", "EXPORTER_OTLP_TRACES_PROTOCOL": "GRPC"},
            ["grpc"],
        ),
    ],
)
def test_the_choice_of_exporter(monkeypatch, variables, modules):
    # Nothing is exported, and no exporter has its default address.
    for name, value in (variables | {"EXPORTER_OTLP_ENDPOINT": "http://127.0.0.1:9"}).items():
        monkeypatch.setenv(f"OTEL_{name}", value)
    for exporter, module in zip(_exporters("traces"), modules, strict=True):
        exporter.shutdown()
        assert module in type(exporter).__module__

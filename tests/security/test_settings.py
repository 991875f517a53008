"""Settings, as programs and hosts give them."""

from datetime import timedelta

import pytest

from a2awire_server.settings import Settings, SetupError
from scripts import generate_keywords

EXPOSED = {"host": "0.0.0.0"}
KUBERNETES = {"KUBERNETES_SERVICE_HOST": "10.0.0.1"}
LINK = "tcp://10.0.0.7:80"


def test_the_typed_keywords_are_those_of_the_settings():
    stale = "run scripts/generate_keywords.py"
    assert generate_keywords.TARGET.read_text() == generate_keywords.source(), stale


@pytest.mark.parametrize(
    ("variables", "given", "name", "value"),
    [
        ({}, {"retention": timedelta(days=2)}, "retention", 172_800),
        ({}, {"api_keys": {"a": iter(["k", "l"])}}, "api_keys", (("a", "k"), ("a", "l"))),
        ({}, {"jwt_audience": "a, b"}, "jwt_audience", ("a", "b")),
        ({"A2AWIRE_JWT_ISSUER": "https://a.example/\n"}, {}, "jwt_issuer", "https://a.example/"),
        ({}, {"cors_origin": "https://A.example:443/"}, "cors_origin", ("https://a.example",)),
        ({}, {"cors_origin": "http://a:443, *"}, "cors_origin", ("http://a:443", "*")),
        ({}, {"public_grpc": "off"}, "exposed", False),
        ({"PORT": "8080"}, {}, "port", 8080),
        ({"PORT": "8080"}, {}, "grpc_port", 50051),
        ({"PORT": "8080"}, {"port": 1}, "port", 1),
        ({"PORT": "8080", "A2AWIRE_PORT": "2"}, {}, "port", 2),
        ({"PORT": "8080", "A2AWIRE_PORT": LINK}, {}, "port", 8080),
        ({"A2AWIRE_PORT": LINK}, {}, "port", 8000),
        ({"A2AWIRE_GRPC_PORT": LINK}, {}, "grpc_port", 50051),
        ({}, EXPOSED, "seconds_before_drain", 0),
        (KUBERNETES, {}, "seconds_before_drain", 0),
        (KUBERNETES, EXPOSED, "seconds_before_drain", 5),
        (KUBERNETES, EXPOSED | {"drain_delay": 0}, "seconds_before_drain", 0),
        ({}, EXPOSED | {"drain_delay": "1m"}, "seconds_before_drain", 60),
    ],
)
def test_a_value_is_read(monkeypatch, variables, given, name, value):
    monkeypatch.setattr("os.environ", variables)
    assert getattr(Settings.load(given), name) == value


def test_by_default_connections_suit_a_balancer():
    settings = Settings()
    assert settings.idle_timeout > 600  # for which Google Cloud's keeps an idle connection
    assert settings.grpc_max_age  # or one that pins connections would never spread the load


@pytest.mark.parametrize(
    ("variables", "given", "problem"),
    [
        ({}, {"lease": timedelta(seconds=-1)}, "--lease: must be seconds"),
        ({}, {"caller_tenant": {"alice": []}}, "--caller-tenant: each entry"),
        ({}, {"cors_origin": "https://*.example"}, "--cors-origin: must be an origin"),
        ({}, {"webhook_proxy": "http://a:s3cret/@b"}, "^--webhook-proxy: is not a [^3]*$"),
        ({"PORT": "http"}, {}, "^PORT: must be a port"),
    ],
)
def test_a_bad_value_is_refused_by_its_source(monkeypatch, variables, given, problem):
    monkeypatch.setattr("os.environ", variables)
    with pytest.raises(SetupError, match=problem):
        Settings.load(given)

"""The service's methods and their HTTP routes, read from the proto's annotations."""

import re
from dataclasses import dataclass
from typing import Any
from urllib.parse import parse_qsl, quote, unquote, urlencode

from google.api import annotations_pb2
from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import Message as ProtoMessage
from google.protobuf.message_factory import GetMessageClass

from a2awire_generated import a2a_pb2
from a2awire_protocol import codec, fields
from a2awire_protocol.errors import InvalidArgument, MethodNotFound, quoted

SERVICE_NAME = "lf.a2a.v1.A2AService"
_VARIABLE = re.compile(r"\{(\w+)(?:=\*)?\}")
_BOOLEANS = {"true": True, "false": False}


@dataclass(frozen=True, eq=False)
class Route:
    verb: str
    template: str  # such as /tasks/{id}:cancel
    has_body: bool

    @property
    def variables(self) -> list[str]:
        return _VARIABLE.findall(self.template)


@dataclass(frozen=True, eq=False)
class Method:
    """One RPC. `name` is also its JSON-RPC method and the name of its servicer method."""

    name: str
    request: type[Any]
    response: type[Any]
    streams: bool
    routes: tuple[Route, ...]

    @property
    def grpc_path(self) -> str:
        return f"/{SERVICE_NAME}/{self.name}"


def methods_of(service: Any) -> dict[str, Method]:
    methods = {}
    for rpc in service.methods:
        rule = rpc.GetOptions().Extensions[annotations_pb2.http]
        routes = []
        for binding in (rule, *rule.additional_bindings):
            verb = binding.WhichOneof("pattern")
            template = _VARIABLE.sub(r"{\1}", getattr(binding, verb))
            routes.append(Route(verb.upper(), template, bool(binding.body)))
        request, response = GetMessageClass(rpc.input_type), GetMessageClass(rpc.output_type)
        methods[rpc.name] = Method(rpc.name, request, response, rpc.server_streaming, (*routes,))
    return methods


METHODS = methods_of(a2a_pb2.DESCRIPTOR.services_by_name["A2AService"])


class Router:
    """Finds the method that an HTTP request calls."""

    def __init__(self, methods: dict[str, Method]) -> None:
        self._fixed: dict[tuple[str, str], Method] = {}
        self._patterns: list[tuple[set[str], re.Pattern[str], Method]] = []
        routes = [(route, method) for method in methods.values() for route in method.routes]
        # A custom verb first, or "x:cancel" would pass for an id. Then a literal before a tenant.
        routes.sort(key=lambda pair: (":" not in pair[0].template, pair[0].template[1] == "{"))
        for route, method in routes:
            # The proto subscribes with GET, and the specification's text with POST.
            verbs = {route.verb, "POST"} if method.streams else {route.verb}
            pieces = _VARIABLE.split(route.template)
            pieces[::2] = [re.escape(literal) for literal in pieces[::2]]
            pieces[1::2] = [f"(?P<{name}>[^/]+)" for name in pieces[1::2]]
            self._patterns.append((verbs, re.compile("".join(pieces)), method))
            if not route.variables:
                self._fixed[route.verb, route.template] = method

    def match(self, verb: str, raw_path: str) -> tuple[Method, dict[str, str]]:
        """The method and its path variables. `raw_path` still has its percent-escapes."""
        if method := self._fixed.get((verb, raw_path)):
            return method, {}
        path = re.sub(r"%3[Aa](?=[a-z]+$)", ":", raw_path)  # some clients escape a verb's colon
        hint = ""
        for verbs, pattern, method in self._patterns:
            if found := pattern.fullmatch(path):
                if verb in verbs:
                    return method, {name: unquote(text) for name, text in found.groupdict().items()}
                hint = hint or f"; {method.name} is a {min(verbs)}"
                if ":" in pattern.pattern:
                    break
        raise MethodNotFound(f"no route for {verb} {quoted(raw_path)}{hint}")


def bind_request(
    method: Method,
    variables: dict[str, str],
    query: str,
    body: bytes,
    max_values: int | None = None,
) -> Any:
    """The request message that a path, a query string and a body make together."""
    if body and not body.isspace():
        source = codec.parse_json(body, max_values)
    else:
        source = _read_query(method, query) if query else {}
    request = codec.from_dict(method.request, source)
    for name, value in variables.items():
        bind_variable(request, name, value)
    return request


def bind_variable(request: Any, name: str, value: str) -> None:
    if getattr(request, name) not in ("", value):
        field = request.DESCRIPTOR.fields_by_name[name].json_name
        raise InvalidArgument.at(field, "differs between the path and the rest of the request")
    setattr(request, name, value)


def _read_query(method: Method, query: str) -> dict[str, Any]:
    known = fields.fields_by_spelling(method.request.DESCRIPTOR)
    source: dict[str, Any] = {}
    for key, text in parse_qsl(query):
        if field := known.get(key):
            is_bool = field.type == FieldDescriptor.TYPE_BOOL
            value = _BOOLEANS.get(text.lower(), text) if is_bool else text
            if source.setdefault(field.json_name, value) != value:
                raise InvalidArgument.at(field.json_name, "is given twice, with different values")
    return source


def http_request(method: Method, request: ProtoMessage) -> tuple[str, str, bytes | None]:
    """The verb, the escaped path with its query, and the body that carry a request."""
    tenant = bool(getattr(request, "tenant", ""))
    route = next(route for route in method.routes if ("tenant" in route.variables) == tenant)
    path = route.template.format_map(
        {name: quote(getattr(request, name), safe="") for name in route.variables}
    )
    if route.has_body:
        return route.verb, path, codec.to_json(request)
    in_path = {request.DESCRIPTOR.fields_by_name[name].json_name for name in route.variables}
    query = {
        key: str(value).lower() if isinstance(value, bool) else value
        for key, value in codec.to_dict(request).items()
        if key not in in_path
    }
    return route.verb, f"{path}?{urlencode(query)}" if query else path, None

"""Agent cards as JSON: read in every dialect that is in use, written with every required field."""

from typing import Any

from a2awire_generated.a2a_pb2 import AgentCard
from a2awire_protocol import codec, fields
from a2awire_protocol.errors import InvalidArgument
from a2awire_protocol.names import JSONRPC, LEGACY_VERSION

# The `type` of a 0.3 security scheme, and the member that stands for it in 1.0.
SCHEME_MEMBERS = {
    "apiKey": "apiKeySecurityScheme",
    "http": "httpAuthSecurityScheme",
    "oauth2": "oauth2SecurityScheme",
    "openIdConnect": "openIdConnectSecurityScheme",
    "mutualTLS": "mtlsSecurityScheme",
}
# 0.3 lists any number of flows and 1.0 holds one. A program can use the first with no person.
_FLOWS = ("clientCredentials", "authorizationCode", "deviceCode", "implicit", "password")


def write_card(card: AgentCard) -> dict[str, Any]:
    """The 1.0 JSON of a card. Required fields are present also when they are empty."""
    document = codec.to_dict(card)
    _add_required(card.DESCRIPTOR, document)
    return document


def _add_required(message_type: fields.MessageType, document: dict[str, Any]) -> None:
    for field in message_type.fields:
        inner, is_map = fields.item_field(field).message_type, fields.is_map(field)
        is_list = fields.is_repeated(field) and not is_map
        if fields.is_required(field):
            document.setdefault(field.json_name, [] if is_list else {} if inner or is_map else "")
        if inner and inner.full_name != fields.STRUCT and field.json_name in document:
            value = document[field.json_name]
            for item in value.values() if is_map else value if is_list else [value]:
                _add_required(inner, item)


def read_card(document: Any) -> AgentCard:
    """Reads a card of any generation. Raises InvalidArgument, naming the field at fault."""
    if not isinstance(document, dict):
        raise InvalidArgument("an agent card must be a JSON object")
    source = _with_security(document)
    source["skills"] = _each(document.get("skills"), _with_security)
    if isinstance(schemes := _take(source, "securitySchemes", "security_schemes"), dict):
        schemes = {name: _scheme(scheme) for name, scheme in schemes.items()}
    source["securitySchemes"] = schemes
    interfaces = _take(source, "supportedInterfaces", "supported_interfaces")
    source["supportedInterfaces"] = _each(interfaces or _old_interfaces(source), _interface)
    card = codec.from_dict(AgentCard, source, lenient=True)
    promised = _take(
        source,
        "supportsAuthenticatedExtendedCard",
        "supports_authenticated_extended_card",
        "supportsExtendedAgentCard",
    )
    if promised is True and not card.capabilities.HasField("extended_agent_card"):
        card.capabilities.extended_agent_card = True
    return card


def _take(source: dict[str, Any], *spellings: str) -> Any:
    """Removes a member under all of its spellings, and returns the first that has a value."""
    found = [source.pop(spelling, None) for spelling in spellings]
    return next((value for value in found if value), None)


def _each(items: Any, convert: Any) -> Any:
    """Converts the objects of a list. Whatever has another shape is left for the codec to name."""
    if not isinstance(items, list):
        return items
    return [convert(item) if isinstance(item, dict) else item for item in items]


def _old_interfaces(source: dict[str, Any]) -> list[Any]:
    version = _take(source, "protocolVersion", "protocol_version") or LEGACY_VERSION
    binding = _take(source, "preferredTransport", "preferred_transport") or JSONRPC
    others = _take(source, "additionalInterfaces", "additional_interfaces")
    listed = [{"url": source["url"], "transport": binding}] if source.get("url") else []
    listed += [item for item in others if item not in listed] if isinstance(others, list) else []
    return list(_each(listed, lambda item: {**item, "protocolVersion": version}))


def _interface(source: dict[str, Any]) -> dict[str, Any]:
    source = dict(source)
    source["protocolBinding"] = _take(source, "protocolBinding", "protocol_binding", "transport")
    return source


def _with_security(source: dict[str, Any]) -> dict[str, Any]:
    source = dict(source)
    listed = _take(source, "securityRequirements", "security_requirements", "security")
    source["securityRequirements"] = _each(listed, _requirement)
    return source


def _requirement(source: dict[str, Any]) -> dict[str, Any]:
    schemes = source["schemes"] if isinstance(source.get("schemes"), dict) else source
    return {
        "schemes": {
            name: scopes if isinstance(scopes, dict) else {"list": scopes}
            for name, scopes in schemes.items()
        }
    }


def _scheme(source: Any) -> Any:
    if not isinstance(source, dict) or any(source.get(name) for name in SCHEME_MEMBERS.values()):
        return source
    member = SCHEME_MEMBERS.get(str(source.get("type")))
    if not member:
        return source
    scheme = {**source, "location": source.get("in")}
    if isinstance(flows := source.get("flows"), dict):
        scheme["flows"] = next(({name: flows[name]} for name in _FLOWS if flows.get(name)), {})
    return {member: scheme}

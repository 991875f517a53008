"""How the operator's service writes a caller, and which callers a name can mean."""

from a2awire_protocol import InvalidArgument
from a2awire_server.stores.model import Owner

_ANONYMOUS = "anonymous"
_METHODS = ("key", "jwt", "cert", "custom")


def caller_name(owner: Owner) -> str:
    return owner.caller or _ANONYMOUS


def callers_named(name: str) -> list[str]:
    """The stored ids that a name can mean. It may lack its method, and have colons of its own."""
    if not name.strip() or not name.isprintable():
        raise InvalidArgument.at("caller", "must be a caller's name, such as key:alice")
    name = name.strip()
    if name == _ANONYMOUS:
        return [""]
    if name.partition(":")[0] in _METHODS and ":" in name:
        return [name]
    # The name itself too, since an `authenticate` function may give a method of its own.
    return [name, *(f"{method}:{name}" for method in _METHODS)]

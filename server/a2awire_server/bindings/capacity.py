"""The limits on connections, in the form in which both ports need them."""

import math
import sys
from typing import Literal

from a2awire_protocol import TooMany
from a2awire_server.settings import Settings

# HTTP connections beyond the limit, so that health checks and light callers get in at a full port.
SPARE_CONNECTIONS = 32
# So many idle connections take about 400 MB at worst. By port, and whether it has TLS.
_MOST = {("http", False): 30_000, ("http", True): 2000, ("grpc", False): 4000, ("grpc", True): 2000}
# The other quarter of the open files is for the store, webhooks and the agent itself.
_SHARE_OF_FILES = 0.75


def connection_limit(settings: Settings, port: Literal["http", "grpc"]) -> int:
    """Ask when a port opens: by then `Server.run` has raised the limit on open files."""
    most = _MOST[port, bool(settings.tls_cert)]
    if settings.max_connections or sys.platform == "win32":
        return settings.max_connections or most
    import resource

    files = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    if files == resource.RLIM_INFINITY:
        return most
    ports = 1 if None in (settings.port, settings.grpc_port) else 2
    return min(max(int(files * _SHARE_OF_FILES - SPARE_CONNECTIONS) // ports, 1), most)


def port_full() -> TooMany:
    return TooMany("the server is at its limit of connections", retry_after=1)


def milliseconds(seconds: float) -> int:
    """For an option of gRPC or of a socket, which is a 32-bit integer."""
    return min(math.ceil(seconds * 1000), 2**31 - 1)

"""The console's static files. They hold no data: the page calls the API like any other client."""

from functools import cache
from importlib import resources

HEADERS = [
    (
        b"content-security-policy",
        b"default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' blob:; "
        b"connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        b"require-trusted-types-for 'script'",
    ),
    (b"x-content-type-options", b"nosniff"),
    (b"referrer-policy", b"same-origin"),
    (b"cache-control", b"no-cache"),
]
_MEDIA_TYPES = {
    "html": b"text/html; charset=utf-8",
    "js": b"text/javascript; charset=utf-8",
    "css": b"text/css; charset=utf-8",
    "svg": b"image/svg+xml",
}
_STATIC = resources.files(__name__) / "static"


def paths() -> dict[str, str]:
    """The name of the file at each path."""
    return {"/console": "index.html"} | {
        f"/console/{file.name}": file.name
        for file in _STATIC.iterdir()
        if file.name != "index.html"
    }


@cache
def asset(path: str) -> tuple[bytes, bytes]:
    """Its media type and its content."""
    name = paths()[path]
    return _MEDIA_TYPES[name.rpartition(".")[2]], (_STATIC / name).read_bytes()

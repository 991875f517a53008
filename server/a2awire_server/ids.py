"""Ids for tasks, contexts and messages."""

import os
import time
from functools import lru_cache

_VARIANTS = dict(zip("0123456789abcdef", "89ab" * 4, strict=True))
_tails: list[str] = []  # drawn in bulk, since each draw is a system call
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_tails.clear)


def new_id() -> str:
    """A version 7 UUID: 74 random bits, after a time that keeps database indexes compact."""
    try:
        tail = _tails.pop()
    except IndexError:
        tail, *rest = _draw_tails()
        _tails.extend(rest)
    return _head(time.time_ns() // 1_000_000) + tail


@lru_cache(maxsize=1)
def _head(millis: int) -> str:
    return f"{millis >> 16:08x}-{millis & 0xFFFF:04x}-7"


def _draw_tails() -> list[str]:
    return [
        f"{noise[:3]}-{_VARIANTS[noise[3]]}{noise[4:7]}-{noise[8:]}"
        for noise in os.urandom(2560).hex(" ", 10).split()
    ]

"""Lets a test wait for something that happens inside the server."""

import asyncio


def signal_on(monkeypatch, owner, method):
    """An event that is set whenever the method has run."""
    called, original = asyncio.Event(), getattr(owner, method)

    def signaling(*args):
        result = original(*args)
        called.set()
        return result

    monkeypatch.setattr(owner, method, signaling)
    return called

import asyncio


def signal_on(monkeypatch, owner, method):
    """An event that is set whenever the method has run."""
    called, original = asyncio.Event(), getattr(owner, method)
    monkeypatch.setattr(owner, method, lambda *args: (original(*args), called.set())[0])
    return called

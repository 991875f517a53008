import sys
from pathlib import Path

from a2awire_cli.loading import load_agents

PAIR = """
from a2awire_server import agent

@agent
def first(turn):
    return "1"

@agent
def second(turn):
    return "2"
"""


def test_two_agents_of_one_file_share_its_globals(monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    Path("pair.py").write_text(PAIR)
    first, second = load_agents(["pair.py:first", "pair.py:second"]).values()
    del sys.modules[first.function.__module__]
    assert first.function.__globals__ is second.function.__globals__

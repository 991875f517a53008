import importlib.util
import os
import sys

import pytest

from a2awire_server import testing
from tests.support.processes import ROOT

KUBECTL = """\
#!{python}
import json, os, pathlib, signal, sys

with (pathlib.Path(__file__).parent / "calls").open("a") as calls:
    print(json.dumps({{"arguments": sys.argv[1:], "pid": os.getpid()}}), file=calls)
if "--namespace=secret" in sys.argv:
    sys.exit("noise\\n" * 20000 + "Error from server (Forbidden): pods is forbidden")
if "--namespace=empty" not in sys.argv:
    print("web-1   Running   node-a", flush=True)
    if "--namespace=slow" in sys.argv:
        signal.pause()
    print("web-2   Pending   <none>")
"""


@pytest.fixture
def example(monkeypatch, tmp_path):
    """`example(name, **environment)` imports an example afresh, in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def load(name, **environment):
        for variable, value in environment.items():
            monkeypatch.setenv(variable, value)
        spec = importlib.util.spec_from_file_location(name, ROOT / "examples" / f"{name}.py")
        module = importlib.util.module_from_spec(spec)
        monkeypatch.setitem(sys.modules, name, module)
        spec.loader.exec_module(module)
        return module

    return load


@pytest.fixture
def call(exits):
    """`await call(agent)` serves it and gives a connected client."""
    return lambda agent, **settings: exits.enter_async_context(testing.serve(agent, **settings))


@pytest.fixture
def kubectl(monkeypatch, tmp_path):
    """Puts a stand-in on the path, and gives the file in which it records its calls."""
    program = tmp_path / "bin" / "kubectl"
    program.parent.mkdir()
    program.write_text(KUBECTL.format(python=sys.executable))
    program.chmod(0o755)
    monkeypatch.setenv("PATH", f"{program.parent}{os.pathsep}{os.environ['PATH']}")
    return program.with_name("calls")

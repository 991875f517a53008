"""What an editor makes of the client's API."""

import inspect
import re
import subprocess
import sys

from a2awire_client import ConnectOptions, Remote, SyncRemote
from tests.support.processes import ROOT

# Mypy must refuse each line that ends in "# no", and no other.
SAMPLE = """
from typing import Any, assert_type

from a2awire_client import ConnectOptions, Result, Update, connect, connect_sync, fetch_card
from a2awire_client import conect  # no
from a2awire_protocol import AgentCard, Task

options: ConnectOptions = {"api_key": "k", "retries": 0}
misspelt: ConnectOptions = {"apikey": "k"}  # no


async def awaiting() -> None:
    connect("url", apikey=3)  # no
    connect("url", api_key=3)  # no
    connect("url", retries="3")  # no
    await fetch_card("url", cachecard=False)  # no
    assert_type((await fetch_card("url", **options)).card, AgentCard)
    async with connect("url", timeout=1.5, binding="rest") as entered:
        assert_type(entered.card, AgentCard)
    remote = await connect(target="url", **options)
    asked = await remote.send("hi", {"a": 1}, context_id="c", timeout=3, extensions=["urn:x"])
    assert_type(asked.form, dict[str, Any] | None)
    assert_type(await remote.answer(asked, "yes", message_id="m"), Result)
    await remote.answer(asked, "yes", task_id="t")  # no
    await remote.send("hi", taskid="t")  # no
    async for task in remote.list(state="working", page_size=5, timeout=1):
        assert_type(task, Task)
    remote.list(status="working")  # no
    remote.list(page_size="5")  # no


def blocking() -> None:
    connect_sync("url", apikey="k")  # no
    with connect_sync("url", **options) as remote:
        asked = assert_type(remote.send("hi", wait=False), Result)
        assert_type(next(remote.stream_answer(asked, "yes")), Update)
        assert_type(next(remote.list(context_id="c")), Task)
        assert_type(remote.get("t", history_length=1), Task)
        remote.send("hi", taskid="t")  # no
        remote.answer("t", "yes")  # no
        remote.stream("hi", timeout="3")  # no
        remote.list(status="working")  # no
        remote.cancel()  # no
        remote.sned("hi")  # no
"""


def test_strict_mypy_passes_right_use_and_refuses_wrong_use(tmp_path):
    (tmp_path / "sample.py").write_text(SAMPLE)
    command = [sys.executable, "-m", "mypy", tmp_path / "sample.py"]
    report = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout
    lines = SAMPLE.splitlines()
    refused = {int(number) for number in re.findall(r"sample\.py:(\d+): error", report)}
    assert refused == {n for n, line in enumerate(lines, 1) if line.endswith("# no")}, report


def test_both_clients_have_the_same_methods_and_each_is_explained():
    public = {name for name in vars(Remote) if not name.startswith("_")}
    assert public == {name for name in vars(SyncRemote) if not name.startswith("_")}
    members = [getattr(kind, name) for kind in (Remote, SyncRemote) for name in public]
    assert [member for member in members if not member.__doc__] == []


def test_each_option_is_explained_in_the_editor_and_in_the_docs():
    names = list(ConnectOptions.__annotations__)
    assert re.findall(r'(?m)^    (\w+): .*\n    """', inspect.getsource(ConnectOptions)) == names
    page = (ROOT / "docs" / "client.md").read_text()
    assert [name for name in names if not re.search(rf"`{name}[`=]", page)] == []

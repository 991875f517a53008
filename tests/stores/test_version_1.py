"""Databases as the first release wrote them. Every later release must open them whole.

The files in version_1/ are never made again: that would test a release against itself.
"""

import shutil
import subprocess
from pathlib import Path

import pytest

from a2awire_server import agent
from tests.support.wire import output_of, state_of, words_of

FILES = Path(__file__).with_name("version_1")
KEY = "the key of the version 1 test databases"


@pytest.fixture
def old_store(durable_store):
    if durable_store.startswith("sqlite:"):
        shutil.copyfile(FILES / "sqlite.db", durable_store.removeprefix("sqlite:"))
    else:
        restore = ["psql", "-Xq", "-v", "ON_ERROR_STOP=1", "-f", FILES / "postgres.sql"]
        subprocess.run([*restore, durable_store], check=True, stdout=subprocess.DEVNULL)
    return durable_store


@agent(resume=True)
async def heir(turn):
    yield f"{turn.state['kept']} and {turn.text}"


async def test_a_version_1_database_opens_whole(old_store, serve, dial, receiver):
    # Allowed by name only, so nothing goes to the stored webhook's address, 127.0.0.1.
    server = await serve(heir, store=old_store, secret_key=KEY, webhook_allow="localhost")
    wire = await dial(server)
    page = await wire.list(includeArtifacts=True)
    tasks = {task["contextId"]: task for task in page["tasks"]}
    assert (sorted(tasks), page["totalSize"]) == (["completed", "paused", "working"], 3)
    completed, paused = tasks["completed"], tasks["paused"]

    assert (state_of(completed), output_of(completed)) == ("completed", "first second")
    assert await wire.send("finish", messageId="finish", contextId="completed") == completed

    resumed = await wire.finished(tasks["working"]["id"])
    assert (state_of(resumed), output_of(resumed)) == ("completed", "first saved state and hang")

    assert (state_of(paused), words_of(paused)) == ("input-required", "what?")
    task = {"taskId": paused["id"]}
    [config] = (await wire.call("ListTaskPushNotificationConfigs", **task))["configs"]
    assert (config["id"], config["token"]) == ("hook", "token")
    # Moved to a live receiver, the hook keeps its place, and is owed all that it missed.
    webhook = await receiver()
    moved = config | {"url": f"http://localhost:{webhook.port}/"}
    await wire.call("CreateTaskPushNotificationConfig", **moved)
    assert output_of(await wire.send("answer", **task)) == "first paused state and answer"
    heard = [state_of(event) for event in await webhook.until("completed")]
    assert heard == ["submitted", "working", "", "input-required", "working", "", "completed"]

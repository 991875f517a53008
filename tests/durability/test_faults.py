"""The disk fills, the file is damaged, the database goes away."""

import asyncio
import os
import resource
import sqlite3
import subprocess
from contextlib import closing

import pytest

from a2awire_server import agent
from tests.durability.probes import READY, UNREADY, health, hooked, until_chunk, until_health
from tests.support.wire import Refusal, output_of, refusal, state_of

ROOM = 4 << 20


@pytest.fixture
def disk(tmp_path):
    """A small file system where one can be mounted, or else None."""
    folder = tmp_path / "disk"
    folder.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", f"size={ROOM}", "tmpfs", folder]
    mounted = os.geteuid() == 0 and subprocess.run(mount, capture_output=True).returncode == 0
    yield folder if mounted else None
    if mounted:
        subprocess.run(["umount", "--lazy", folder], check=True)


async def test_a_full_disk_refuses_work_until_there_is_room(disk, boot, tmp_path):
    def set_room(size):
        if disk:
            subprocess.run(["mount", "-o", f"remount,size={size}", disk], check=True)
        else:
            limits = (size, resource.RLIM_INFINITY)
            resource.prlimit(wire.server.process.pid, resource.RLIMIT_FSIZE, limits)

    store = f"sqlite:{disk or tmp_path}/tasks.db"
    wire = await boot("worker", store, "--lease=1")
    running = await wire.stream("hang")
    await until_chunk(running)
    set_room(ROOM)
    acknowledged = []
    with pytest.raises(Refusal) as refused:
        for _ in range(1000):
            acknowledged.append(await wire.send("x" * 20_000))
    assert (refused.value.reason, len(acknowledged) > 1) == ("UNAVAILABLE", True)
    assert await health(wire) == UNREADY
    await wire.server.wait_for(
        r"the store failed: \S+tasks.db: (database or disk is full|disk I/O)"
    )
    assert await wire.get(acknowledged[0]["id"]) == acknowledged[0]

    (tmp_path / "release").touch()
    await wire.server.wait_for("emitted")
    set_room(ROOM * 16)
    await until_health(wire, READY)
    acknowledged.append(await wire.send("after"))
    acknowledged.append(await wire.finished(running.task_id))
    assert output_of(acknowledged[-1]) == "hang and more"
    for task in (await wire.list(pageSize=5))["tasks"]:  # the refused one may be among them
        await wire.finished(task["id"])

    await wire.server.kill()
    wire = await boot("worker", store)
    assert [await wire.get(task["id"]) for task in acknowledged] == acknowledged


async def test_a_file_damaged_under_a_running_server_fails_it(boot, tmp_path):
    path = tmp_path / "tasks.db"
    wire = await boot("worker", f"sqlite:{path}")
    task = await wire.send("hello")
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")  # so the server drops its caches
    with path.open("r+b") as file:
        file.seek(4096)
        file.write(b"\xff" * (path.stat().st_size - 4096))
    for call in (wire.get(task["id"]), wire.send("more")):
        error = await refusal(call)
        assert (error.reason, "tasks.db" in error.message) == ("UNAVAILABLE", False)
    await wire.server.wait_for(r"the store failed: \S+tasks.db: database disk image is malformed")
    assert await health(wire) == UNREADY


async def test_when_the_database_returns_so_does_the_server(
    own_postgres, serve, dial, receiver, caplog
):
    go_on, runs = asyncio.Event(), []

    @agent
    async def patient(turn):
        runs.append(turn.text)
        yield "before "
        await go_on.wait()
        yield "and during"

    webhook = await receiver()
    url = own_postgres.new_database().replace("postgres@", "postgres:hunter2@")
    wire = await dial(await serve(patient, store=url, lease=1, webhook_allow="127.0.0.1"))
    events = await wire.stream("first", configuration=hooked(webhook))
    await until_chunk(events)

    await asyncio.to_thread(own_postgres.stop)
    await until_health(wire, UNREADY)  # with no call to show it the way
    go_on.set()
    task_id = events.task_id
    calls = (wire.send("refused"), wire.get(task_id), wire.list(), wire.cancel(task_id))
    for error in await asyncio.gather(*map(refusal, (*calls, events.next()))):
        assert (error.reason, bool(error.retry_delay)) == ("UNAVAILABLE", True)

    await asyncio.to_thread(own_postgres.start)
    await until_health(wire, READY)
    task = await wire.finished(task_id)
    assert (state_of(task), output_of(task)) == ("completed", "before and during")
    assert len(await webhook.until("completed")) == 5
    assert state_of(await wire.send("second")) == "completed"
    assert runs == ["first", "second"]
    assert ("the store failed" in caplog.text, "hunter2" in caplog.text) == (True, False)

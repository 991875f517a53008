"""The task list, and the details of tasks that the page never watched."""

import asyncio
import json
import os
import shutil
import time

import pytest
from playwright.async_api import expect

from a2awire_server import agent
from tests.console.agents import gated, parrot

pytestmark = pytest.mark.asyncio(loop_scope="session")

AWKWARD = "it's \"$(touch ran)\" `touch ran` '; touch ran; ' $& !! \\n\n\x1b[2J\x7f\u202e é"


async def test_the_list_pages_filters_and_opens_a_conversation(console, serve, dial):
    server = await serve(parrot)
    wire, page = await dial(server, "rest"), console.page
    await wire.send("ask", contextId="pair")
    await wire.send("second", contextId="pair")
    for number in range(21):
        await wire.send(f"job {number}")
    await console.open(server.url)
    await expect(console.rows).to_have_text([f"job {number}" for number in range(20, 0, -1)])
    await console.button("Older").click()
    await expect(console.rows).to_have_text(["job 0", "second", "ask"])
    await console.shows("#list-range", "21\N{EN DASH}23 of 23")
    await expect(console.button("Older")).to_be_disabled()
    await console.button("Newer").click()
    await expect(console.rows).to_have_count(20)

    await page.get_by_role("searchbox", name="Context id").fill("pair")
    await expect(console.rows).to_have_text(["second", "ask"])
    await page.get_by_label("State").select_option(label="input-required")
    await expect(console.rows).to_have_text(["ask"])
    await console.rows.click()
    await expect(page.locator("article .mine")).to_contain_text(["ask", "second"])
    await expect(console.path).to_have_text(["submitted", "working", "input-required"])

    await page.clock.set_fixed_time(time.time() + 7200)
    await page.get_by_label("Updated").select_option(label="Last hour")
    await console.shows("#list-note", "No task matches")
    await page.get_by_label("Updated").select_option(label="Last day")
    await expect(console.rows).to_have_text(["ask"])


async def test_a_link_opens_a_running_task_and_follows_it(console, serve, dial):
    stepper, gate = gated()
    server = await serve(stepper)
    wire = await dial(server, "rest")
    task = await wire.submit("go")
    await console.open(server.url, task["id"])
    await expect(console.output).to_have_text("one")
    gate.set()
    await expect(console.path).to_have_text(["submitted", "working", "completed"])
    await expect(console.output).to_have_text("one two")
    ended = (await wire.get(task["id"]))["status"]["timestamp"]
    await expect(console.page.locator("#path time").last).to_have_attribute("datetime", ended)


async def test_a_long_run_of_notes_is_cut_short(console, serve, dial):
    @agent
    async def chatty(turn):
        for number in range(100):
            await turn.progress(f"step {number}")

    server = await serve(chatty)
    await console.open(server.url, (await (await dial(server, "rest")).send("go"))["id"])
    await console.shows("#path", "80 more notes")
    notes = console.page.locator("#path .note > :first-child")
    await expect(notes).to_have_text([f"step {number}" for number in range(80, 100)])


@pytest.mark.parametrize("tool", ["curl", "grpcurl"])
async def test_the_commands_work_when_pasted(console, serve, tmp_path, tool):
    if not shutil.which(tool):
        pytest.skip(f"needs {tool} on PATH")
    heard, secret = [], "k3y-that-must-never-be-shown"

    @agent(extensions=[{"uri": "urn:example:it's-needed", "required": True}])
    async def listener(turn):
        heard.append((turn.text, [file.content for file in turn.files]))

    async def paste(button):
        line = await console.copy(f"Copy the line to {button}")
        assert secret not in line
        assert line.replace("\n", "").isprintable()
        shell = await asyncio.create_subprocess_shell(
            line, cwd=tmp_path, env=os.environ | {"TOKEN": secret}, stdout=asyncio.subprocess.PIPE
        )
        output, _ = await shell.communicate()
        assert shell.returncode == 0
        return output.decode()

    server = await serve({"north": listener}, api_keys={"ada": secret})
    await console.open(f"{server.url}/north")
    await console.sign_in(secret)
    await console.send(AWKWARD)
    task_id = (await console.task_json())["id"]
    await console.page.get_by_role("radio", name=tool, exact=True).check()
    assert json.loads(await paste("get this task"))["id"] == task_id
    assert "TASK_STATE_COMPLETED" in await paste("send the same message")
    assert heard == [(AWKWARD, [])] * 2
    assert not (tmp_path / "ran").exists()

    large = b"x" * 200_000  # more than one argument of a command can hold
    await console.attach("large.txt", large)
    await console.send("with a file")
    await (await console.download("Download request.json")).save_as(tmp_path / "request.json")
    assert "TASK_STATE_COMPLETED" in await paste("send the same message")
    assert heard[2:] == [("with a file", [large])] * 2

import asyncio

import pytest
from playwright.async_api import expect

from a2awire_server import AuthRequired, agent
from examples.text_stats import text_stats
from tests.console.agents import gated, parrot
from tests.console.relay import Relay
from tests.support.wire import state_of

pytestmark = pytest.mark.asyncio(loop_scope="session")


async def test_the_example_agent_from_card_to_download(console, serve, dial):
    server = await serve(text_stats)
    await console.open(server.url)
    await expect(console.page.get_by_role("heading", level=1)).to_have_text("text-stats")
    await console.shows("#agent", "Counts the lines and words of text")
    await console.shows("#agent", server.grpc_address)
    await console.page.locator("#welcome button").click()
    await expect(console.draft).to_have_value(text_stats.card.skills[0].examples[0])

    await console.send("?", until="input-required")
    await console.shows(".theirs", "There are no words in that")
    await console.attach("wrong.txt", b"left out")
    await console.button("Remove wrong.txt").click()
    await console.attach("verse.txt", "é é é".encode())
    await console.send("tea")

    await expect(console.page.locator("article")).to_have_count(1)
    await expect(console.page.locator("#attachments li")).to_have_count(0)
    await expect(console.task.get_by_role("cell")).to_have_count(4)
    await expect(console.path).to_have_text(
        ["submitted", "working", "input-required", "working", "completed"]
    )
    await console.shows("#path", "Reading verse.txt")
    saved = await console.download("Download words.csv")
    assert saved.suggested_filename == "words.csv"
    assert (await saved.path()).read_bytes() == "word,count\r\né,3\r\ntea,1\r\n".encode()
    shown = await console.task_json()
    assert shown == await (await dial(server, "rest")).get(shown["id"])


async def test_output_shows_live_and_cancel_works_among_many_running_tasks(console, serve, dial):
    server = await serve(gated()[0])
    await console.open(server.url)
    for number in range(7):  # more than the connections that a browser opens to one host
        await console.send(f"job {number}", until="working")
    await expect(console.output).to_have_text("one")
    await expect(console.task).to_contain_text("Thinking it over")

    await console.task.get_by_role("button", name="Cancel").click()
    await console.reaches("canceled")
    tasks = (await (await dial(server, "rest")).list())["tasks"]
    assert [state_of(task) for task in tasks] == ["canceled"] + ["working"] * 6
    assert len({task["contextId"] for task in tasks}) == 1


async def test_a_question_can_be_passed_over_or_answered_from_elsewhere(console, serve, dial):
    server = await serve(parrot)
    wire = await dial(server, "rest")
    await console.open(server.url)
    await console.send("ask", until="input-required")
    await console.button("Start another task").click()
    await console.send("something else")
    [paused] = (await wire.list(status="TASK_STATE_INPUT_REQUIRED"))["tasks"]

    first = console.page.locator("article").first
    async with console.page.expect_response("**/*:subscribe"):
        await first.get_by_role("button", name="Details").click()
    await wire.send("blue", taskId=paused["id"])
    await expect(first.locator(".mine")).to_contain_text(["ask", "blue"])
    await expect(first.locator(".parts")).to_have_text("heard blue")
    await expect(console.page.locator("#answering")).to_be_hidden()


async def test_authorization_given_out_of_band_lets_the_task_go_on(console, serve):
    @agent
    async def guarded(turn):
        if not turn.state:
            turn.state["asked"] = True
            raise AuthRequired(f"Approve at {server.url}/approve.", out_of_band=True)
        return "approved"

    server = await serve(guarded)
    await console.open(server.url)
    await console.send("go", until="auth-required")
    await expect(console.task.get_by_role("link")).to_have_text(f"{server.url}/approve")
    await server.resume((await console.task_json())["id"])
    await expect(console.output).to_have_text("approved")


async def test_json_data_and_a_direct_reply(console, serve):
    direct = agent(parrot.function)
    direct.quick_reply(lambda turn: f"got {turn.data}")
    await console.open((await serve(direct)).url)
    await console.page.get_by_label("As JSON").check()
    for text, problem in [("{oops", "cannot be sent as JSON"), ("[9007199254740993]", "rounded")]:
        await console.submit(text)
        await console.shows("#send-error", problem)
        await expect(console.draft).to_have_value(text)

    await console.send('{"size": 3}', until=None)
    await console.shows(".theirs", "got [{'size': 3}]")
    await expect(console.page.locator("#send-error")).to_be_hidden()


async def test_a_refused_message_stays_in_the_box_and_survives_a_reload(console, serve):
    await console.open((await serve(parrot)).url)
    await console.attach("photo.png", b"not wanted", "image/png")
    await console.submit("my long letter")
    await console.shows("#send-error", "this agent takes application/json, text/plain")
    await console.shows("#attachments", "photo.png")
    await console.page.reload()
    await expect(console.draft).to_have_value("my long letter")


async def test_a_send_whose_answer_was_lost_runs_once_when_tried_again(console, serve, dial, exits):
    server = await serve(parrot)
    relay = await exits.enter_async_context(Relay(server))
    await console.open(relay.url)
    relay.lose_streams = True
    await console.submit("pay the bill")
    await console.shows("#send-error", "cannot be reached")

    relay.lose_streams = False
    await console.draft.press("Enter")
    await console.reaches("completed")
    assert (await (await dial(server, "rest")).list())["totalSize"] == 1


@pytest.mark.parametrize("ends_unseen", [False, True])
async def test_a_dropped_stream_is_taken_up_again(console, serve, dial, exits, ends_unseen):
    stepper, gate = gated()
    server = await serve(stepper)
    wire = await dial(server, "rest")
    relay = await exits.enter_async_context(Relay(server))
    await console.open(relay.url)
    await console.send("go", until="working")
    await expect(console.output).to_have_text("one")

    relay.cut()
    await expect(console.task.get_by_role("alert")).to_contain_text("Reconnecting")
    if ends_unseen:
        gate.set()
        await wire.finished((await wire.list())["tasks"][0]["id"])
    relay.server = server
    await expect(console.task.get_by_role("alert")).to_be_hidden()
    gate.set()
    await console.reaches("completed")
    await expect(console.output).to_have_text("one two")


async def test_a_question_outlasts_a_restart_of_the_server(console, serve, exits, tmp_path):
    store = f"sqlite:{tmp_path}/tasks.db"
    first = await serve(parrot, store=store)
    relay = await exits.enter_async_context(Relay(first))
    await console.open(relay.url)
    async with console.page.expect_response("**/*:subscribe"):
        await console.send("ask", until="input-required")

    await first.__aexit__()
    await expect(console.task.get_by_role("alert")).to_contain_text("Reconnecting")
    relay.server = await serve(parrot, store=store)
    await console.send("green")
    await expect(console.output).to_have_text("heard green")


async def test_an_error_in_mid_stream_is_shown(console, serve):
    await console.open((await serve(parrot)).url)
    body = 'event: error\ndata: {"error": {"code": 403, "message": "no longer allowed"}}\n\n'
    await console.page.route("**/*:subscribe", lambda route: route.fulfill(body=body))
    await console.send("ask", until="input-required")
    await expect(console.task.get_by_role("alert")).to_have_text("No longer allowed")


async def test_twenty_thousand_chunks_are_drawn_by_the_frame_and_in_small_blocks(console, serve):
    chunks = [f"{number}\N{SPOOL OF THREAD} " for number in range(20_000)]
    start, finish = asyncio.Event(), asyncio.Event()

    @agent
    async def torrent(turn):
        await start.wait()
        for chunk in chunks:
            yield chunk
        await finish.wait()
        yield "end"

    await console.open((await serve(torrent)).url)
    await console.send("go", until="working")
    changes = await console.task.evaluate_handle("""(task) => {
      const seen = [];
      new MutationObserver((records) => seen.push(...records))
        .observe(task, { subtree: true, childList: true, characterData: true });
      return seen;
    }""")
    start.set()
    blocks = console.output.locator(".text")
    await expect(blocks.last).to_contain_text(chunks[-1])
    await expect(console.button("Cancel")).to_be_in_viewport()
    assert await changes.evaluate("(seen) => seen.length") < len(chunks) / 4

    # A reader who has scrolled up is left there.
    await console.page.locator("#scroller").evaluate("""(scroller) => new Promise((resolve) => {
      scroller.onscroll = resolve;
      scroller.scrollTop = 0;
    })""")
    finish.set()
    await console.reaches("completed")
    await expect(console.task.locator(".mine")).to_be_in_viewport()
    texts = await blocks.all_text_contents()
    assert "".join(texts) == "".join(chunks) + "end"
    assert max(map(len, texts)) <= 6000

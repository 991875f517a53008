"""Webhooks that fail: what the operator sees, the metrics, and redelivery."""

from a2awire_server import agent
from tests.operator.desk import KEYS
from tests.support.metrics import scrape
from tests.support.wire import state_of
from tests.waiting.probes import started


@agent(resume=True)
async def patient(turn):
    return await turn.wait_for("go")


async def test_events_that_were_given_up_are_shown_and_redelivered(
    staffed, caller, store, receiver
):
    status = [500]

    async def answer(delivery):
        return status[0]

    broken, sound = await receiver(answer=answer), await receiver()
    desk = await staffed(patient, store=store, webhook_attempts=1, prometheus=True)
    alice = await caller(desk)
    task_id, idle = await started(alice, "hi"), await started(alice, "hi")
    await desk.until_waiting(task_id), await desk.until_waiting(idle)
    await alice.create_push_config(task_id, broken.url + "?key=secret", id="broken")
    await alice.create_push_config(task_id, sound.url, id="sound")
    await desk("SignalTask", id=task_id, name="go", value={"string_value": "out"})
    await sound.until("completed")
    await desk.until(task_id, lambda details: not any(hook.behind for hook in details.webhooks))

    first = await desk("FindWebhooks", page_size=1)
    second = await desk("FindWebhooks", page_size=1, page_token=first.next_page_token)
    assert [page.webhooks[0].id for page in (first, second)] == ["sound", "broken"]
    assert first.total.value == 2
    [hook] = (await desk("FindWebhooks", failing=True)).webhooks
    assert (hook.id, hook.given_up, hook.last_error) == ("broken", True, "HTTP status 500")
    assert hook.origin == broken.url.removesuffix("/hook") and hook.last_error_time.seconds
    value = await scrape(desk.server, {"x-api-key": KEYS["root"]})
    gauges = ("webhooks_failing", "tasks_waiting", "timers_late")
    assert [value(f"a2awire_{gauge}") for gauge in gauges] == [1, 1, 0]
    assert value("a2awire_webhook_posts_total", a2a_outcome="given_up") == 2
    assert value("a2awire_tasks_stored", a2a_task_state="working") == 1

    status[0] = 200
    assert [hook.id for hook in (await desk("Redeliver", id=task_id)).webhooks] == ["broken"]
    assert await broken.until("completed") == [each.body for each in sound.accepted]
    assert not (await desk("FindWebhooks", failing=True)).webhooks
    assert not (await desk("Redeliver", id=task_id)).webhooks
    await desk("Redeliver", id=task_id, webhook_id="sound", from_start=True)
    await sound.wait_for(lambda: "submitted" in [state_of(each.body) for each in sound.accepted])
    assert (await desk.refusal("Redeliver", id=idle))[0] == "NOT_FOUND"

"""The agent that trees are made of, and the one by which the bank signals a task."""

import asyncio
import random

from a2awire_client import connect
from a2awire_protocol import Unavailable, UnsupportedOperation
from a2awire_server import StepInterrupted, agent

SLEEP_SECONDS = 0.3
ENDLESS = "never ends"


class Host:
    """What a replica's process tells its agents as it starts."""

    folder = None
    server = None
    addresses = None  # of each fleet's replicas


def _reach(fleet):
    url = random.choice(Host.addresses[fleet])
    return connect(f"{url}/tree", binding="jsonrpc", cache_card=False, backoff=0.05)


async def _pay(fleet, task_id, path):
    with open(Host.folder / "payments", "a") as payments:
        payments.write(f"{fleet} {task_id} {path}\n")
    await asyncio.sleep(0.05)  # so that faults come in the middle of it


async def _grow(turn):
    [order] = turn.data
    path, deeds = order["path"], order["deeds"]
    here, there = ("back", "front") if path.count(".") % 2 else ("front", "back")

    async def own_deeds():
        done = []
        if "asks" in deeds:
            done.append((await turn.ask(path)).text)
        if "sleeps" in deeds:
            await turn.sleep("nap", SLEEP_SECONDS)
        if (
            "sleeps long" in deeds
        ):  # so that it is put away, also if a deploy or a stall comes first
            await turn.sleep("night", 5 * SLEEP_SECONDS)
        if "pays" in deeds:
            try:
                await turn.step("pay", _pay, here, turn.message.task_id, path, once=True)
                done.append(await turn.wait_for("settled"))
            except StepInterrupted:
                done.append(f"interrupted {path}")
        if "leaves a child" in deeds:
            await turn.sleep("until it has started", SLEEP_SECONDS)
        if ENDLESS in deeds:
            await turn.wait_for("never")
        return done

    yield f"{path}("
    left = []
    if "leaves a child" in deeds:
        endless = {"path": f"{path}.left", "deeds": [ENDLESS], "children": []}
        left.append(asyncio.create_task(turn.delegate("left", there, endless)))
    children = [turn.delegate(child["path"], there, child) for child in order["children"]]
    done, *results = await asyncio.gather(own_deeds(), *children)
    yield ",".join([*done, *(result.text for result in results)]) + ")"


def expected_text(order):
    """Of a task that has completed, if no payment was interrupted."""
    path, deeds = order["path"], order["deeds"]
    done = [f"yes {path}"] * ("asks" in deeds) + [f"settled {path}"] * ("pays" in deeds)
    return f"{path}({','.join([*done, *map(expected_text, order['children'])])})"


@agent
async def bank(turn):
    """Its quick reply does the work."""


@bank.quick_reply
async def _signal(turn):
    task_id, path = turn.text.split()
    try:
        await Host.server.signal(task_id, "settled", f"settled {path}")
    except UnsupportedOperation:
        return "too late"
    except Unavailable:
        return "try again"
    return "stored"


TREE_AGENTS = {
    "tree": agent(_grow, name="tree", resume=True, connect=_reach),
    "plain-tree": agent(_grow, name="plain-tree", connect=_reach),
    "bank": bank,
}

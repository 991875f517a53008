import asyncio
import json

import psutil
import pytest

from a2awire_client import TaskFailed
from a2awire_protocol import lifecycle


@pytest.fixture
async def remote(example, call, kubectl):
    return await call(example("kubernetes_agent").kubernetes)


@pytest.mark.parametrize(
    "content",
    [
        "List the pods in shop",
        "What is running in the shop namespace?",
        "pods in namespace 'shop', please",
        {"namespace": "shop"},
    ],
)
async def test_it_returns_a_pod_list_as_text_and_data(remote, kubectl, content):
    result = await remote.send(content)
    assert [artifact.name for artifact in result.task.artifacts] == ["Pod List"]
    assert result.text == "Pods in shop:\nweb-1: Running\nweb-2: Pending\nTotal: 2"
    assert result.data[0]["pods"][0] == {"name": "web-1", "phase": "Running", "node": "node-a"}
    assert json.loads(kubectl.read_text())["arguments"][:3] == ["get", "pods", "--namespace=shop"]


async def test_it_asks_for_the_namespace(remote):
    asked = await remote.send("pods in all namespaces")
    assert asked.question == "Which namespace?"
    answered = await remote.send("empty", task_id=asked.task.id)
    assert answered.data == [{"namespace": "empty", "pods": []}]


async def test_only_a_name_reaches_kubectl(remote, kubectl):
    task_id = None
    texts = ["pods in --all-namespaces", "-A", "shop --as=admin", "shop;id", "$(id)", "a\nb"]
    for content in [*texts, {"namespace": "shop\n"}, {"namespace": ["-A"]}]:
        result = await remote.send(content, task_id=task_id)
        assert "lower-case letters" in result.question
        task_id = result.task.id
    assert not kubectl.exists()


async def test_pods_are_streamed_and_a_cancel_ends_kubectl(remote, kubectl):
    async for update in remote.stream("pods in slow"):
        if "web-1" in update.text:
            assert "pods in slow" in update.task.status.message.parts[0].text
            process = psutil.Process(json.loads(kubectl.read_text())["pid"])
            await remote.cancel(update.task.id)
    assert update.state == lifecycle.CANCELED
    await asyncio.to_thread(process.wait, 60)


async def test_a_failure_of_kubectl_is_the_reason(remote, kubectl, monkeypatch):
    with pytest.raises(TaskFailed, match=r"kubectl failed: Error from server \(Forbidden\)"):
        _ = (await remote.send("pods in secret")).text
    monkeypatch.setenv("PATH", str(kubectl.with_name("nothing")))
    with pytest.raises(TaskFailed, match="kubectl is not installed"):
        _ = (await remote.send("pods in shop")).text

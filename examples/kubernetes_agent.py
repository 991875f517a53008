"""Lists the pods of a Kubernetes namespace, with the kubectl and the kubeconfig of its host.

    a2awire serve kubernetes_agent.py
    a2awire send -a localhost:8000 "list the pods in kube-system"

Callers see whatever that kubeconfig may see, so give it a role that can only list pods.
"""

import asyncio
import re
from asyncio.subprocess import DEVNULL, PIPE
from collections.abc import AsyncGenerator
from contextlib import aclosing

from a2awire_server import Failed, InputRequired, Turn, agent

# Kubernetes' own rule for the name. Nothing else that a caller writes gets near kubectl.
NAMESPACE = re.compile(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?")
# The name has to end its clause, or "in all namespaces" would be taken for one called "all".
MENTION = re.compile(r"(?i)\b(?:in|namespace) (?:the )?([^\s,]+)(?: namespace\b|,|\s*$)")
COLUMNS = {"name": ".metadata.name", "phase": ".status.phase", "node": ".spec.nodeName"}


@agent(
    name="kubernetes",
    skills=[
        {
            "id": "list-pods",
            "name": "List pods",
            "description": 'Lists the pods of a namespace, named in text or as {"namespace": ...}.',
            "tags": ["kubernetes", "pods", "namespace"],
            "examples": ["List the pods in kube-system"],
        }
    ],
)
async def kubernetes(turn: Turn) -> None:
    """Reports on the pods of a Kubernetes cluster."""
    namespace = namespace_of(turn)
    if not NAMESPACE.fullmatch(namespace):
        turn.state["asked"] = True
        rule = " A name has only lower-case letters, digits and hyphens." if namespace else ""
        raise InputRequired(f"Which namespace?{rule}")

    await turn.progress(f"Asking the cluster for the pods in {namespace}")
    pods = []
    artifact = await turn.artifact(f"Pods in {namespace}:\n", name="Pod List")
    async with aclosing(list_pods(namespace)) as found:
        async for pod in found:
            pods.append(pod)
            await turn.artifact(f"{pod['name']}: {pod['phase']}\n", id=artifact, append=True)
    data = {"namespace": namespace, "pods": pods}
    await turn.artifact(f"Total: {len(pods)}", data, id=artifact, append=True, last=True)


def namespace_of(turn: Turn) -> str:
    for data in turn.data:
        if isinstance(data, dict) and "namespace" in data:
            return str(data["namespace"] or "")
    mention = MENTION.search(turn.text)
    answer = turn.text if turn.state.get("asked") else ""
    return (mention[1] if mention else answer).strip().strip("\"'`.,?!")


async def list_pods(namespace: str) -> AsyncGenerator[dict[str, str], None]:
    """Yields each pod as kubectl prints it, which on a large cluster is page by page."""
    columns = ",".join(f"{name}:{path}" for name, path in COLUMNS.items())
    command = ["kubectl", "get", "pods", f"--namespace={namespace}", "--request-timeout=30s"]
    command += ["--no-headers", f"--output=custom-columns={columns}"]
    try:
        process = await asyncio.create_subprocess_exec(
            *command, stdin=DEVNULL, stdout=PIPE, stderr=PIPE
        )
    except FileNotFoundError:
        raise Failed("kubectl is not installed on the agent's host.") from None
    assert process.stdout and process.stderr
    complaints = asyncio.create_task(process.stderr.read())  # a full pipe would stall kubectl
    try:
        async for line in process.stdout:
            yield dict(zip(COLUMNS, line.decode().split(), strict=True))
        if await process.wait():
            reason = (await complaints).decode(errors="replace").strip().rpartition("\n")[2]
            raise Failed(f"kubectl failed: {reason}")
    finally:
        complaints.cancel()
        if process.returncode is None:  # the task was canceled
            process.kill()
            await process.wait()

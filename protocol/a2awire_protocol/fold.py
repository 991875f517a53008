"""A task is its events folded together. Server, stores and client all fold with this."""

from google.protobuf.struct_pb2 import Struct

from a2awire_generated.a2a_pb2 import (
    Artifact,
    Message,
    Role,
    StreamResponse,
    Task,
    TaskArtifactUpdateEvent,
)
from a2awire_protocol.lifecycle import COMPLETED, RUNNING


class TaskFold:
    """Keeps `task` up to date, at a cost for each event that does not grow with the task."""

    __slots__ = ("_artifacts", "task")

    def __init__(self, empty: Task | None = None) -> None:
        self.task = Task() if empty is None else empty
        self._artifacts: dict[str, Artifact] = {}

    def apply(self, event: StreamResponse) -> None:
        task = self.task
        kind = event.WhichOneof("payload")
        if kind == "artifact_update":
            self._apply_artifact(event.artifact_update)
        elif kind == "status_update":
            update = event.status_update
            status = update.status
            task.status.CopyFrom(status)
            # History is the conversation: questions and closing words, but no progress notes.
            if status.HasField("message") and status.state not in RUNNING:
                task.history.append(status.message)
            if update.HasField("metadata"):
                _merge(task.metadata, update.metadata)
        elif kind == "message":
            task.history.append(event.message)
        elif kind == "task":
            task.CopyFrom(event.task)
            self._artifacts.clear()
            for artifact in task.artifacts[:]:
                self._artifacts[artifact.artifact_id] = artifact

    def artifact(self, artifact_id: str) -> Artifact | None:
        return self._artifacts.get(artifact_id)

    def _apply_artifact(self, update: TaskArtifactUpdateEvent) -> None:
        chunk = update.artifact
        artifact = self._artifacts.get(chunk.artifact_id)
        if artifact is None:
            artifact = self._artifacts[chunk.artifact_id] = self.task.artifacts.add()
            artifact.CopyFrom(chunk)
        elif not update.append:
            artifact.CopyFrom(chunk)
        else:
            artifact.parts.extend(chunk.parts)
            if chunk.name and not artifact.name:
                artifact.name = chunk.name
            if chunk.HasField("metadata"):
                _merge(artifact.metadata, chunk.metadata)


def _merge(target: Struct, changes: Struct) -> None:
    for key, value in changes.fields.items():
        target.fields[key].CopyFrom(value)


def copy_task(
    task: Task, into: Task, history_length: int | None = None, artifacts: bool = True
) -> Task:
    """Copies as much of a task as a caller asked for, without touching the rest."""
    if history_length is None and artifacts:
        into.CopyFrom(task)
        return into
    into.id, into.context_id = task.id, task.context_id
    into.status.CopyFrom(task.status)
    if artifacts:
        into.artifacts.extend(task.artifacts)
    if history_length != 0:
        into.history.extend(task.history[-history_length:] if history_length else task.history)
    if task.HasField("metadata"):
        into.metadata.CopyFrom(task.metadata)
    return into


def last_words(task: Task) -> Message:
    """The status message, or the answer of an agent that leaves it in the history alone."""
    if task.status.HasField("message") or task.artifacts or not task.history:
        return task.status.message
    answered = task.status.state == COMPLETED and task.history[-1].role == Role.ROLE_AGENT
    return task.history[-1] if answered else task.status.message

"""A task is its events folded together. Server, stores and client all fold with this."""

from collections.abc import Iterable

from google.protobuf.struct_pb2 import Struct

from a2awire_generated.a2a_pb2 import (
    Artifact,
    Part,
    StreamResponse,
    Task,
    TaskArtifactUpdateEvent,
    TaskStatusUpdateEvent,
)
from a2awire_protocol.lifecycle import RUNNING, TERMINAL, State
from a2awire_protocol.names import KEEP_IN_HISTORY

_NO_STATE = State(0)


class TaskFold:
    """Keeps `task` up to date, at a cost for each event that does not grow with the task.

    An artifact's chunks of text are joined when the task pauses or ends. Joining each as it came
    would copy all the text before it, so until then `copy_task` joins them for a reader.
    """

    __slots__ = ("_artifacts", "_task", "_texts", "_texts_of", "_unjoined_from", "state")

    def __init__(self) -> None:
        self._task = Task()
        self.state = _NO_STATE  # as the events leave it, and quicker to read than the task's
        self._artifacts: dict[str, Artifact] = {}
        # For each artifact that was appended to, the index of its first part since the last join.
        self._unjoined_from: dict[str, int] = {}
        self._texts: list[str] | None = None  # appended to the artifact `_texts_of`, not yet in it
        self._texts_of = ""

    @property
    def task(self) -> Task:
        if self._texts:
            self._add_texts()
        return self._task

    def append_text(self, artifact_id: str, text: str) -> None:
        """As an event that appends only this text, but many times cheaper."""
        if self._texts and artifact_id == self._texts_of:
            self._texts.append(text)
        else:
            self._add_texts()
            self._texts, self._texts_of = [text], artifact_id

    def _add_texts(self) -> None:
        if texts := self._texts:
            self._texts, update = None, TaskArtifactUpdateEvent(append=True)
            update.artifact.artifact_id = self._texts_of
            update.artifact.parts.add(text="".join(texts))
            self._apply_artifact(update)

    def apply(self, event: StreamResponse) -> None:
        if self._texts:
            self._add_texts()
        task = self._task
        kind = event.WhichOneof("payload")
        if kind == "artifact_update":
            self._apply_artifact(event.artifact_update)
        elif kind == "status_update":
            self._apply_status(event.status_update)
        elif kind == "message":
            task.history.append(event.message)
        elif kind == "task":
            task.CopyFrom(event.task)
            self.state, self._artifacts, self._unjoined_from = task.status.state, {}, {}
            for artifact in task.artifacts[:]:
                self._artifacts[artifact.artifact_id] = artifact

    def artifact(self, artifact_id: str) -> Artifact | None:
        self._add_texts()
        return self._artifacts.get(artifact_id)

    def _apply_status(self, update: TaskStatusUpdateEvent) -> None:
        task, status = self._task, update.status
        task.status.CopyFrom(status)
        self.state = state = status.state
        # History is the conversation: questions and closing words, but no ordinary progress notes.
        if status.HasField("message") and (_unmark(task) or state not in RUNNING):
            task.history.append(task.status.message)
        if update.HasField("metadata"):
            _merge(task.metadata, update.metadata)
        if self._unjoined_from and state not in RUNNING:
            self.join_chunks(again=state in TERMINAL)

    def join_chunks(self, again: bool = False) -> None:
        """Call it now and then on a very long stream, and no one join will take long."""
        self._add_texts()
        # What is joined is left alone, or many joins would cost their number squared.
        for artifact_id, start in self._unjoined_from.items():
            artifact = self._artifacts[artifact_id]
            join_text(artifact, 0 if again else start)
            self._unjoined_from[artifact_id] = len(artifact.parts)

    def _apply_artifact(self, update: TaskArtifactUpdateEvent) -> None:
        chunk = update.artifact
        artifact_id = chunk.artifact_id
        artifact = self._artifacts.get(artifact_id)
        if artifact is None:
            artifact = self._artifacts[artifact_id] = self._task.artifacts.add()
            artifact.CopyFrom(chunk)
        elif not update.append:
            artifact.CopyFrom(chunk)
            if artifact_id in self._unjoined_from:
                self._unjoined_from[artifact_id] = 0
        else:
            if artifact_id not in self._unjoined_from:
                self._unjoined_from[artifact_id] = 0
            if chunk.name or chunk.description or chunk.extensions or chunk.HasField("metadata"):
                artifact.parts.extend(chunk.parts)
                artifact.name = artifact.name or chunk.name
                _merge(artifact.metadata, chunk.metadata)
            else:
                artifact.MergeFrom(chunk)  # adds its parts, faster than `extend`


def _unmark(task: Task) -> bool:
    """Takes KEEP_IN_HISTORY off the status message, and tells whether it was there."""
    message = task.status.message
    if not message.HasField("metadata") or KEEP_IN_HISTORY not in message.metadata:
        return False
    del message.metadata[KEEP_IN_HISTORY]
    if not message.metadata:
        message.ClearField("metadata")
    return True


def is_plain_text(part: Part) -> bool:
    """Whether a part is text with nothing of its own that joining it to others would lose."""
    return part.HasField("text") and not (part.HasField("metadata") or part.filename)


def join_text(artifact: Artifact, start: int = 0) -> None:
    """Makes one part of each run of plain text of one media type, from the index `start` on."""
    parts = artifact.parts
    if len(parts) - start > 1:
        runs = _runs(parts[start:])
        if len(runs) < len(parts) - start:
            del parts[start:]
            for first, texts in runs:
                parts.append(
                    Part(text="".join(texts), media_type=first.media_type) if texts else first
                )


def _runs(parts: Iterable[Part]) -> list[tuple[Part, list[str]]]:
    """The first part of each run, and the run's texts. Any other part is a run with none."""
    runs: list[tuple[Part, list[str]]] = []
    texts: list[str] = []
    media_type = ""
    for part in parts:
        if not is_plain_text(part):
            runs.append((part, texts := []))
        elif texts and part.media_type == media_type:
            texts.append(part.text)
        else:
            runs.append((part, texts := [part.text]))
            media_type = part.media_type
    return runs


def _merge(target: Struct, changes: Struct) -> None:
    for key, value in changes.fields.items():
        target.fields[key].CopyFrom(value)


def copy_task(
    task: Task, into: Task, history_length: int | None = None, artifacts: bool = True
) -> Task:
    """Copies as much of a task as a caller asked for, without touching the rest."""
    if history_length is None and artifacts:
        into.CopyFrom(task)
    else:
        into.id, into.context_id = task.id, task.context_id
        into.status.CopyFrom(task.status)
        if artifacts:
            into.artifacts.extend(task.artifacts)
        if history_length != 0:
            into.history.extend(task.history[-history_length:] if history_length else task.history)
        if task.HasField("metadata"):
            into.metadata.CopyFrom(task.metadata)
    if task.status.state in RUNNING:
        for artifact in into.artifacts:
            join_text(artifact)
    return into

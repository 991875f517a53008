"""A task is its events folded together. Server, stores and client all fold with this."""

from itertools import count

from google.protobuf.struct_pb2 import Struct

from a2awire_generated.a2a_pb2 import (
    Artifact,
    StreamResponse,
    Task,
    TaskArtifactUpdateEvent,
    TaskStatusUpdateEvent,
)
from a2awire_protocol.joining import close_seams, is_seam, join_text
from a2awire_protocol.lifecycle import RUNNING, TERMINAL, State
from a2awire_protocol.names import KEEP_IN_HISTORY

_NO_STATE = State(0)


class TaskFold:
    """Keeps `task` up to date, at a cost for each event that does not grow with the task.

    An artifact's chunks of text are joined when the task pauses or ends. Joining each as it came
    would copy all the text before it, so until then `copy` joins them for a reader.
    """

    __slots__ = ("_artifacts", "_seams", "_task", "_texts", "_texts_of", "_unjoined_from", "state")

    def __init__(self, into: Task | None = None) -> None:
        self._task = Task() if into is None else into
        self.state = _NO_STATE  # as the events leave it, and quicker to read than the task's
        self._artifacts: dict[str, Artifact] = {}
        # For each artifact that was appended to since the last join, its first new part's index.
        self._unjoined_from: dict[str, int] = {}
        self._seams: dict[str, list[int]] = {}  # for each that has been joined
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

    def apply(self, event: StreamResponse, *, may_keep: bool = False) -> None:
        """`may_keep` says that no one else has the event, which spares a task its copy."""
        if self._texts:
            self._add_texts()
        task = self._task
        kind = event.WhichOneof("payload")
        if kind == "artifact_update":
            self._apply_artifact(event.artifact_update)
        elif kind == "status_update":
            self._apply_status(event.status_update)
        elif kind == "message":
            task.history.add().CopyFrom(event.message)
        elif kind == "task":
            if may_keep:
                self._task = task = event.task
            else:
                task.CopyFrom(event.task)
            self.state = task.status.state
            self._artifacts, self._unjoined_from, self._seams = {}, {}, {}
            for artifact in task.artifacts[:]:
                self._artifacts[artifact.artifact_id] = artifact

    def artifact(self, artifact_id: str) -> Artifact | None:
        self._add_texts()
        return self._artifacts.get(artifact_id)

    def _apply_status(self, update: TaskStatusUpdateEvent) -> None:
        task, status = self._task, update.status
        task.status.CopyFrom(status)
        self._enter(status.state)
        # History is the conversation: questions and closing words, but no ordinary progress notes.
        if status.HasField("message") and (_unmark(task) or self.state not in RUNNING):
            task.history.add().CopyFrom(task.status.message)
        if update.HasField("metadata"):
            _merge(task.metadata, update.metadata)

    def set_status(self, state: State, serialized: bytes) -> None:
        """As an event that has only this TaskStatus, which is in `state` and has no message."""
        if self._texts:
            self._add_texts()
        self._task.status.ParseFromString(serialized)
        self._enter(state)

    def _enter(self, state: State) -> None:
        self.state = state
        if (self._unjoined_from or self._seams) and state not in RUNNING:
            self.join_chunks(wholly=state in TERMINAL)

    def join_chunks(self, wholly: bool = False) -> None:
        """Call it now and then on a very long stream, and no one join will take long.

        What is joined is left alone, or many joins would cost their number squared. That leaves a
        seam between one join and the next, unless it is done `wholly`.
        """
        if not (self._texts or self._unjoined_from or self._seams):
            return
        self._add_texts()
        for artifact_id, start in self._unjoined_from.items():
            artifact, seams = self._artifacts[artifact_id], self._seams.setdefault(artifact_id, [])
            join_text(artifact, start)
            seams += [start] if is_seam(artifact, start) else []
        self._unjoined_from.clear()
        for artifact_id, seams in self._seams.items() if wholly else ():
            close_seams(self._artifacts[artifact_id], seams)
            seams.clear()

    def copy(self, into: Task, history_length: int | None = None) -> Task:
        """As `copy_task`, with all its chunks of text joined."""
        copy_task(self.task, into, history_length)
        if self._unjoined_from or any(self._seams.values()):
            twin = TaskFold()
            twin._seams = {id: seams.copy() for id, seams in self._seams.items() if seams}
            twin._unjoined_from = self._unjoined_from.copy()
            has_repeats = len(self._artifacts) < len(into.artifacts)  # as another server's may
            ids = [each.artifact_id for each in into.artifacts] if has_repeats else self._artifacts
            places = dict(zip(ids, count()))
            for artifact_id in (*twin._seams, *twin._unjoined_from):
                twin._artifacts[artifact_id] = into.artifacts[places[artifact_id]]
            twin.join_chunks(wholly=True)
        return into

    def _apply_artifact(self, update: TaskArtifactUpdateEvent) -> None:
        chunk = update.artifact
        artifact_id = chunk.artifact_id
        artifact = self._artifacts.get(artifact_id)
        if artifact is None:
            artifact = self._artifacts[artifact_id] = self._task.artifacts.add()
            artifact.CopyFrom(chunk)
        elif not update.append:
            artifact.CopyFrom(chunk)
            if self._seams.pop(artifact_id, None) is not None or artifact_id in self._unjoined_from:
                self._unjoined_from[artifact_id] = 0
        else:
            if artifact_id not in self._unjoined_from:
                was_joined = artifact_id in self._seams
                self._unjoined_from[artifact_id] = len(artifact.parts) if was_joined else 0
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


def _merge(target: Struct, changes: Struct) -> None:
    for key, value in changes.fields.items():
        target.fields[key].CopyFrom(value)


def copy_task(task: Task, into: Task, history_length: int | None = None) -> Task:
    """Copies as much of a task as a caller asked for, without touching the rest."""
    if history_length is None:
        into.CopyFrom(task)
        return into
    into.id, into.context_id = task.id, task.context_id
    into.status.CopyFrom(task.status)
    into.artifacts.extend(task.artifacts)
    if history_length:
        into.history.extend(task.history[-history_length:])
    if task.HasField("metadata"):
        into.metadata.CopyFrom(task.metadata)
    return into

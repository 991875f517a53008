"""Turns an agent's output into staged events: within limits, paced, and never shown twice."""

import asyncio
import time
from collections.abc import Awaitable
from contextvars import ContextVar
from dataclasses import dataclass, field

from google.protobuf.struct_pb2 import Struct

from a2awire_protocol import Artifact, Message, Part, StreamResponse, Task, TaskArtifactUpdateEvent
from a2awire_protocol.lifecycle import WORKING
from a2awire_server.authoring.endings import Failed
from a2awire_server.engine.attempt import Attempt, Staged
from a2awire_server.engine.checkpoint import Checkpoint
from a2awire_server.engine.records import key_of, to_ranges
from a2awire_server.engine.replay import Replay
from a2awire_server.engine.tokens import Token, TokenPattern
from a2awire_server.settings import MIB

# What a method gives when the agent must now wait. It is None on the hot path, where a
# coroutine for each chunk would cost more than the chunk.
Backpressure = Awaitable[object] | None

# An agent runs ahead of its commits by at most this much.
_BACKLOG_EVENTS, _BACKLOG_BYTES = 256, MIB
_COUNTED_BYTES = 64 << 10  # an event this large is counted before it is stored
# An agent that emits without ever awaiting still lets other work run this often.
_TIME_SLICE = 0.005


@dataclass(slots=True, eq=False)
class Step:
    """A step while its function runs."""

    name: str
    once: bool
    output: list[int] = field(default_factory=list)  # the numbers of its events
    artifacts: int = 0


current_step: ContextVar[Step | None] = ContextVar("a2awire_step", default=None)


def check_room(size: int, limit: int) -> None:
    if size > limit:
        raise Failed(f"The task's output passed this server's limit of {limit:,} bytes.")


class Output:
    """The output of one run of a function.

    A rerun starts `from_top`: as long as the function has not read its saved state, it cannot
    have skipped anything, so what it emits is held against the whole turn. After that, it is held
    against what came after the checkpoint.
    """

    __slots__ = (
        *("_attempt", "_checkpoint", "_held_note", "_limit", "_slice_end"),
        *("artifacts", "from_top", "replay", "tokens", "yields_to"),
    )

    def __init__(
        self, attempt: Attempt, checkpoint: Checkpoint, replay: Replay | None, limit: int
    ) -> None:
        self.replay = replay
        self.from_top = replay is not None and checkpoint.first_artifact is not None
        self.artifacts = (checkpoint.first_artifact or 0) if self.from_top else checkpoint.artifacts
        self.yields_to = "" if self.from_top else checkpoint.output  # an artifact's id
        self.tokens: TokenPattern | None = None  # once yields are plain appends
        self._attempt = attempt
        self._checkpoint = checkpoint
        self._limit = limit
        self._held_note: tuple[Message | None, Struct] | None = None
        self._slice_end = 0.0

    def skip_to_checkpoint(self) -> None:
        if self.from_top:
            self.from_top = False
            self.artifacts = max(self.artifacts, self._checkpoint.artifacts)
            self.yields_to = self.yields_to or self._checkpoint.output

    def progress(self, message: Message | None, metadata: Struct | None) -> Backpressure:
        attempt = self._attempt
        if self.replay and self.replay.repeats_note(message, metadata, saved=self.from_top):
            return self.share_the_loop()
        size = sum(said.ByteSize() for said in (message, metadata) if said)
        check_room(attempt.size + size, self._limit)
        if attempt.state == WORKING:
            attempt.set_status(WORKING, message, metadata)
            return self._pace(attempt.change())
        # A working status would hide the question that another branch has open.
        words, merged = self._held_note or (None, Struct())
        merged.MergeFrom(metadata or Struct())
        self._held_note = message or words, merged
        return self.share_the_loop()

    def release_held_note(self) -> None:
        if self._held_note and self._attempt.state == WORKING:
            self._attempt.set_status(WORKING, *self._held_note)
            self._held_note = None

    def chunk(self, event: StreamResponse, step: Step | None, yielded: bool) -> Backpressure:
        """Emits an artifact event, giving it an id if it has none."""
        update = event.artifact_update
        update.task_id, update.context_id = self._attempt.live.id, self._attempt.context_id
        unnamed = yielded or not update.artifact.artifact_id
        if self.from_top and self.replay and not step:
            counted = self.artifacts, self.yields_to
            if unnamed:
                self._name(update, None, yielded)
            if self.replay.repeats_saved(update):
                return self.share_the_loop()
            self.artifacts, self.yields_to = counted
            self.skip_to_checkpoint()
        if unnamed:
            self._name(update, step, yielded)
        return self._replay(event, step, self.replay) if self.replay else self.add(event, step)

    def token(self, text: str) -> Token | None:
        """For a short text that is yielded. None if it must go through `chunk`."""
        if self.tokens is None:
            replay, attempt = self.replay, self._attempt
            if not self.yields_to or self.from_top or (replay and replay.watches(self.yields_to)):
                return None
            self.tokens = TokenPattern(attempt.live.id, attempt.context_id, self.yields_to)
        try:
            return Token(self.tokens, text)
        except ValueError:
            return None  # `chunk` has the words for what is wrong with it

    def add_token(self, token: Token) -> Backpressure:
        attempt = self._attempt
        check_room(attempt.size + len(token.wire), self._limit)
        return self._pace(attempt.add(token.wire, token))

    def _name(self, update: TaskArtifactUpdateEvent, step: Step | None, yielded: bool) -> None:
        task_id = self._attempt.live.id
        if yielded and self.yields_to:
            update.append, update.artifact.artifact_id = True, self.yields_to
        elif step:  # a rerun skips the step, so its ids must not count with the function's
            step.artifacts += 1
            key = key_of(task_id, self._attempt.ledger.turn, step.name)
            update.artifact.artifact_id = f"{task_id}.{key[:8]}.{step.artifacts}"
        else:
            self.artifacts += 1
            update.artifact.artifact_id = made = f"{task_id}.{self.artifacts}"
            if yielded:
                self.yields_to = made

    def add(self, event: StreamResponse, step: Step | None = None) -> Backpressure:
        """Emits a whole event as it is."""
        attempt, wire = self._attempt, event.SerializeToString()
        check_room(attempt.size + (size := len(wire)), self._limit)
        change = attempt.add(wire, event)
        if size > _COUNTED_BYTES:
            attempt.live.hold_staged(size, attempt.committed())
        if step:
            step.output.append(attempt.seq)
        return self._pace(change)

    def _replay(self, event: StreamResponse, step: Step | None, replay: Replay) -> Backpressure:
        update = event.artifact_update
        if seq := replay.confirm(update):
            if step:
                step.output.append(seq)
            return self.share_the_loop()
        if replay.diverges(artifact_id := update.artifact.artifact_id):
            before = replay.confirmed(artifact_id) if update.append else None
            self._rewind(replay, artifact_id, before)
            update.append = before is not None
        pause = self.add(event, step)
        replay.keep(self._attempt.seq, event)
        return pause

    def _rewind(self, replay: Replay, artifact_id: str, to: Artifact | None) -> None:
        attempt, dropped = self._attempt, replay.drop_leftovers(artifact_id)
        if to is not None:
            event = StreamResponse()
            update = event.artifact_update
            update.task_id, update.context_id = attempt.live.id, attempt.context_id
            update.artifact.CopyFrom(to)
            attempt.add(event.SerializeToString(), event)
            dropped.append(attempt.seq)  # the events that stand already say the same
        attempt.write({"is": "rewind", "dropped": to_ranges(dropped)})

    async def repeat_step(self, output: list[int]) -> None:
        """For a finished step that a rerun has come to."""
        for event in self.replay.reach_step(output) if self.replay else ():
            again = StreamResponse(artifact_update=event.artifact_update)
            if pause := self.chunk(again, Step("", once=False), yielded=False):
                await pause

    def finish(self) -> None:
        """At the end of the turn, takes back what an earlier run emitted and this one did not."""
        if self._held_note:
            self.release_held_note()
        for artifact_id in self.replay.with_leftovers() if self.replay else ():
            assert self.replay
            self._rewind(self.replay, artifact_id, self._as_confirmed(self.replay, artifact_id))

    def hide_leftovers(self, task: Task) -> None:
        """Makes a copy of the task show only the output that this run has accounted for."""
        leftovers = self.replay.with_leftovers() if self.replay else []
        for artifact in task.artifacts:
            if self.replay and artifact.artifact_id in leftovers:
                artifact.CopyFrom(self._as_confirmed(self.replay, artifact.artifact_id))

    def _as_confirmed(self, replay: Replay, artifact_id: str) -> Artifact:
        # No event removes an artifact, so one with nothing left is emptied.
        empty = Artifact(artifact_id=artifact_id, parts=[Part(text="")])
        return replay.confirmed(artifact_id) or empty

    def _pace(self, change: Staged) -> Backpressure:
        if len(change.records) >= _BACKLOG_EVENTS or change.size >= _BACKLOG_BYTES:
            return self._attempt.stored()
        if len(change.records) <= 2:  # the last change was taken, so other work has just run
            self._slice_end = 0.0
            return None
        return self.share_the_loop()

    def share_the_loop(self) -> Backpressure:
        now = time.monotonic()
        if now < self._slice_end:
            return None
        first, self._slice_end = not self._slice_end, now + _TIME_SLICE
        return None if first else asyncio.sleep(0)

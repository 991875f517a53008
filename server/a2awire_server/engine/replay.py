"""What earlier runs of a turn emitted, so that a rerun does not show it to readers again.

A rerun's events are held against the log's, artifact by artifact. One that is the same is not
written. At the first that differs, the artifact is rewound: replaced by what the rerun has
confirmed of it.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Iterable

from google.protobuf.struct_pb2 import Struct

from a2awire_protocol import (
    Artifact,
    Message,
    StreamResponse,
    TaskArtifactUpdateEvent,
    TaskFold,
    TaskStatusUpdateEvent,
)
from a2awire_protocol.lifecycle import WORKING
from a2awire_server.engine.checkpoint import Checkpoint
from a2awire_server.engine.ledger import Ledger
from a2awire_server.engine.reading import events_in
from a2awire_server.engine.records import Record, from_ranges

# An artifact whose id starts with its task's and this is a copy of a child's, which decides it.
MIRRORED = ".child."


class Replay:
    """Events are known by their numbers in the log."""

    def __init__(self) -> None:
        self._events: dict[int, StreamResponse] = {}
        # By artifact: the events that stand, and those that the function is expected to repeat.
        self._kept: dict[str, list[tuple[int, StreamResponse]]] = defaultdict(list)
        self._expected: dict[str, deque[int]] = defaultdict(deque)
        self._of_steps: dict[str, set[int]] = defaultdict(set)  # they stand once their step is met
        self._unreached: set[int] = set()  # all that finished steps emitted, also if dropped since
        self._unsettled: set[str] = set()  # artifacts of abandoned steps, which may yet run again
        self._notes: Counter[bytes] = Counter()
        # From before the checkpoint. A function repeats those only until it reads its state.
        self._saved: dict[str, deque[int]] = defaultdict(deque)
        self._saved_notes: Counter[bytes] = Counter()

    @classmethod
    async def of(cls, records: list[bytes], ledger: Ledger, checkpoint: Checkpoint) -> "Replay":
        replay = cls()
        dropped, ahead = set(from_ranges(ledger.dropped)), set(from_ranges(checkpoint.ahead))
        # A step with `once` goes on to its end although it is abandoned.
        abandoned = _output_of(ledger.ended.get(key, cut) for key, cut in ledger.abandoned.items())
        by_steps = _output_of(ledger.ended.values()) | abandoned
        async for seq, event in events_in(records):
            accounted = seq <= checkpoint.checkpoint and seq not in ahead
            in_turn = seq > ledger.turn
            update = event.status_update
            if update.status.state == WORKING and in_turn:
                notes = replay._saved_notes if accounted else replay._notes
                notes[_note_key(update.status.message, update.metadata)] += 1
            artifact_id = event.artifact_update.artifact.artifact_id
            if not artifact_id or artifact_id.startswith(event.artifact_update.task_id + MIRRORED):
                continue
            replay._events[seq] = event
            if seq in abandoned:
                replay._unsettled.add(artifact_id)
            elif seq in by_steps and not accounted:
                replay._unreached.add(seq)
            if seq in dropped:
                continue
            if accounted or seq in abandoned:
                replay._kept[artifact_id].append((seq, event))
                if in_turn and seq not in by_steps:
                    replay._saved[artifact_id].append(seq)
            elif seq in by_steps:
                replay._of_steps[artifact_id].add(seq)
            else:
                replay._expected[artifact_id].append(seq)
        return replay

    def repeats_note(self, message: Message | None, metadata: Struct | None, saved: bool) -> bool:
        key = _note_key(message or Message(), metadata or Struct())
        for notes in (self._saved_notes, self._notes) if saved else (self._notes,):
            if notes[key]:
                notes[key] -= 1
                return True
        return False

    def repeats_saved(self, update: TaskArtifactUpdateEvent) -> bool:
        saved = self._saved.get(update.artifact.artifact_id)
        if saved and self._events[saved[0]].artifact_update == update:
            saved.popleft()
            return True
        return False

    def confirm(self, update: TaskArtifactUpdateEvent) -> int | None:
        """The number of the event that this one repeats, if it does."""
        artifact_id = update.artifact.artifact_id
        expected = self._expected.get(artifact_id)
        if not expected:
            return None
        earlier = self._events[expected[0]].artifact_update
        # An artifact's first chunk starts it, whether or not it says that it appends.
        same_place = earlier.append == update.append or not self._kept[artifact_id]
        if not same_place or earlier.artifact != update.artifact:
            return None
        seq = expected.popleft()
        self.keep(seq, self._events[seq])
        return seq

    def keep(self, seq: int, event: StreamResponse) -> None:
        artifact_id = event.artifact_update.artifact.artifact_id
        if self.watches(artifact_id):
            self._kept[artifact_id].append((seq, event))

    def watches(self, artifact_id: str) -> bool:
        """Whether it may yet be rewound. Once it cannot, its new events need not come here."""
        return self._has_leftovers(artifact_id) or artifact_id in self._unsettled

    def reach_step(self, output: list[int]) -> list[StreamResponse]:
        """Confirms a finished step's events. Gives those that were dropped, to be emitted again."""
        again = []
        for seq in (seq for seq in output if seq in self._unreached):
            self._unreached.remove(seq)
            event = self._events[seq]
            standing = self._of_steps[event.artifact_update.artifact.artifact_id]
            if seq in standing:
                self.keep(seq, event)
                standing.remove(seq)
            else:
                again.append(event)
        return again

    def expect_again(self, output: list[int]) -> None:
        """For an abandoned step that runs after all: it is to repeat its events."""
        numbers = set(output)
        for artifact_id in self._unsettled:
            kept, expected = self._kept[artifact_id], self._expected[artifact_id]
            again = [seq for seq, _ in kept if seq in numbers]
            self._kept[artifact_id] = [pair for pair in kept if pair[0] not in numbers]
            self._expected[artifact_id] = deque(sorted([*expected, *again]))

    def diverges(self, artifact_id: str) -> bool:
        """Whether an event that was not confirmed contradicts the log."""
        return bool(self._expected.get(artifact_id))

    def _has_leftovers(self, artifact_id: str) -> bool:
        return bool(self._expected.get(artifact_id) or self._of_steps.get(artifact_id))

    def with_leftovers(self) -> list[str]:
        """The artifacts that have events which this run has not confirmed."""
        return sorted(filter(self._has_leftovers, self._expected.keys() | self._of_steps.keys()))

    def unconfirmed(self) -> set[int]:
        return self._unreached.union(*self._expected.values())

    def confirmed(self, artifact_id: str) -> Artifact | None:
        """The artifact without its leftovers."""
        fold = TaskFold()
        for _, event in sorted(self._kept[artifact_id], key=lambda pair: pair[0]):
            fold.apply(event)
        return fold.artifact(artifact_id)

    def drop_leftovers(self, artifact_id: str) -> list[int]:
        return sorted([*self._expected.pop(artifact_id, ()), *self._of_steps.pop(artifact_id, ())])


def _output_of(steps: Iterable[Record]) -> set[int]:
    return {seq for step in steps for seq in from_ranges(step.get("output", ()))}


def _note_key(message: Message, metadata: Struct) -> bytes:
    note = TaskStatusUpdateEvent(metadata=metadata)
    note.status.message.parts.extend(message.parts)
    return note.SerializeToString(deterministic=True)

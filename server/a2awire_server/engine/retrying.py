"""Makes a new task that goes on from where a failed one got to.

The new log begins as a copy of the old one, so the function is simply rerun on it: finished steps,
answers, signals, saved state and output are all found in the usual way. Records refer to one
another by number, so each that is left out is replaced by a "void" record.
"""

import re
from typing import NamedTuple

from a2awire_protocol import (
    Message,
    StreamResponse,
    Task,
    TaskStatus,
    Unavailable,
    UnsupportedOperation,
    state_name,
)
from a2awire_protocol.errors import quoted
from a2awire_protocol.lifecycle import COMPLETED, FAILED, PAUSED, WORKING
from a2awire_server.authoring.agent import Agent
from a2awire_server.authoring.messages import agent_message
from a2awire_server.engine import records
from a2awire_server.engine.attempt import Attempt
from a2awire_server.engine.checkpoint import Checkpoint
from a2awire_server.engine.engine import Engine
from a2awire_server.engine.errors import SHUTTING_DOWN, not_found, refusal_of
from a2awire_server.engine.ledger import Ledger
from a2awire_server.engine.live import LiveTask
from a2awire_server.engine.reading import records_in
from a2awire_server.engine.records import Record, from_ranges, key_of
from a2awire_server.engine.replay import MIRRORED, Replay
from a2awire_server.stores.model import LogRange, Outcome, RunState

# After the task's id, in the id that is made for an artifact of a step.
_OF_A_STEP = re.compile(r"\.[0-9a-f]{8}\.\d+")
# These tell of the old task's runs and of its end.
_LEFT_BEHIND = frozenset({"rest", "run", "failure"})


class _Copied(NamedTuple):
    """A record of the new log."""

    stored: bytes
    parsed: StreamResponse | Record


def retry_id(task_id: str) -> str:
    """A task can have only this one retry. A second could repeat a `once` step of the first."""
    return key_of(task_id, 0, "\nretry")


async def retry(engine: Engine, agent: Agent | None, old: LiveTask) -> None:
    """Does nothing if the task has its retry already. `agent` is the one served at its tenant."""
    if old.state != FAILED:
        raise UnsupportedOperation(
            f"task {old.id} is {state_name(old.state)}; only a failed task can be tried again"
        )
    new_id = retry_id(old.id)
    if await engine.store.owner_of(new_id):
        return
    if agent is None or old.agent not in agent.names:
        raise UnsupportedOperation(
            f"task {old.id} is of the agent {quoted(old.agent)}, which this server does not serve"
        )
    [log] = await engine.store.read([LogRange(old.owner, old.id)])
    if log is None:
        raise not_found(old.id)
    copier = _Copier(old, new_id)
    copied = [copier.copy(seq, record) async for seq, record in records_in(log.records)]
    saved = Checkpoint.load(old.checkpoint, old.ledger.turn)
    saved.output = copier.renamed(saved.output)
    replay = await Replay.of([each.stored for each in copied], copier.ledger, saved)

    # Nothing waits from here to the commit, so that the new task is stored whole or not at all.
    if engine.parts.draining:
        raise Unavailable(SHUTTING_DOWN, retry_after=1)
    live = engine.committer.cache.get(old.owner, new_id)
    if live.attempt or live.seq:
        await engine.committer.settled(live)
        return
    attempt = engine.committer.begin(live, agent.name)
    _stage(attempt, copied)
    # Inbox items are numbered anew. The keys stay, as a failed payment may have gone through.
    keys = old.ledger.keys_of or old.id
    attempt.write({"is": "retry", "of": old.id, "keys": keys, "item": 0})
    attempt.change().checkpoint = saved.dump()
    attempt.set_status(WORKING, agent_message(f"Trying task {old.id} again."))
    if (pause := copier.last_status).state in PAUSED and not old.ledger.question:
        # Its turn was over, and it failed for want of an answer. So it asks again.
        attempt.set_status(pause.state, pause.message if pause.HasField("message") else None)
        attempt.close(RunState.WAITING, engine.settings.pause_timeout)
    else:
        message = copier.adopt(old.message(old.ledger.message))
        run = engine.runner.for_recalled(
            agent, old.owner, old.ledger.call, message, saved, "recovery"
        )
        run.replay = replay
        engine.runner.start(attempt, run)
    outcome = await attempt.committed()
    if outcome not in (Outcome.STORED, Outcome.CONFLICT):  # or another replica was first
        raise refusal_of(outcome)


def _stage(attempt: Attempt, copied: list[_Copied]) -> None:
    first = copied[0].parsed
    assert isinstance(first, StreamResponse)
    attempt.create(first.task.history[0])
    now = attempt.change().updated // 1000
    for stored, record in copied[1:]:
        if isinstance(record, dict):
            attempt.write(record, stored)
        elif record.HasField("message"):
            attempt.add_message(record.message)
        elif record.HasField("status_update"):
            record.status_update.status.timestamp.FromMilliseconds(now)
            attempt.add(record.SerializeToString(), record)
        else:
            attempt.add(stored, record)


class _Copier:
    """Takes the old task's records in order."""

    def __init__(self, old: LiveTask, new_id: str) -> None:
        self.ledger = Ledger()  # of the copy so far
        self.last_status = TaskStatus()  # before the failure
        self._old, self._new_id = old, new_id
        was = old.ledger
        self._undone = {key for key in (*was.begun, *was.ended) if not _stands(key, was)}
        self._output_kept: set[int] = set()
        self._output_undone: set[int] = set()
        for key, end in was.ended.items():
            output = self._output_undone if key in self._undone else self._output_kept
            output.update(from_ranges(end.get("output", ())))
        children = [key.partition(":")[2] for key in self._undone if key.startswith("delegate:")]
        # As in the ids that `delegation` gives to the copies of a child's artifacts.
        mirrors = (key_of(old.id, was.turn, f"{name}\nmirror") for name in children)
        self._mirrors_undone = tuple(f"{MIRRORED}{key[:8]}." for key in mirrors)

    def renamed(self, artifact_id: str) -> str:
        """The ids that the engine makes begin with their task's."""
        rest = artifact_id.removeprefix(self._old.id)
        return artifact_id if rest == artifact_id else self._new_id + rest

    def adopt(self, message: Message) -> Message:
        message.task_id = self._new_id
        return message

    def copy(self, seq: int, record: StreamResponse | Record) -> _Copied:
        if isinstance(record, dict):
            record = self._private(record)
        elif self._is_event_undone(seq, record):
            record = {"is": "void"}
        else:
            self._move_event(seq, record)
            return _Copied(record.SerializeToString(), record)
        stored = records.encode(record)
        self.ledger.apply(record, seq)
        return _Copied(stored, record)

    def _private(self, record: Record) -> Record:
        turn, key = self.ledger.turn, record.get("key")
        # An open child is the old task's to cancel.
        is_open = record["is"] == "child" and f"{turn}:{key}" in self._old.ledger.children
        is_undone = turn == self._old.ledger.turn and key in self._undone
        if is_open or is_undone or record["is"] in _LEFT_BEHIND:
            counts: Record = {name: record[name] for name in ("message", "polls") if name in record}
            return {"is": "void", **counts}
        # A signal is known by the number of its inbox item, which the new inbox will use again.
        # So the old numbers are moved below zero, to a range of their own for each retry.
        for name in ("item", "signal"):
            if record.get(name, 0) > 0:
                record[name] -= self._old.seq << 32
        return record

    def _is_event_undone(self, seq: int, event: StreamResponse) -> bool:
        if event.status_update.status.state == FAILED or seq in self._output_undone:
            return True
        if seq <= self._old.ledger.turn or seq in self._output_kept:
            return False
        made = event.artifact_update.artifact.artifact_id.removeprefix(self._old.id)
        return bool(_OF_A_STEP.fullmatch(made)) or made.startswith(self._mirrors_undone)

    def _move_event(self, seq: int, event: StreamResponse) -> None:
        if event.HasField("task"):
            self.adopt(event.task.history[0]).reference_task_ids.append(self._old.id)
        elif event.HasField("message"):
            self.adopt(event.message)
            self.ledger.apply_message(seq)
        elif event.HasField("status_update"):
            event.status_update.task_id = self._new_id
            self.last_status = status = event.status_update.status
            if status.HasField("message"):
                self.adopt(status.message)
        else:
            update = event.artifact_update
            update.task_id = self._new_id
            update.artifact.artifact_id = self.renamed(update.artifact.artifact_id)


def _stands(key: str, ledger: Ledger) -> bool:
    """Whether a retry keeps what is recorded of a step or a wait. If not, it is done afresh."""
    kind, _, name = key.partition(":")
    if kind in ("asked", "question", "relayed"):  # a child's questions go with the child
        return _stands(f"delegate:{name.partition(':')[2]}", ledger)
    end = ledger.ended.get(key)
    if kind == "step":  # only a `once` step records its beginning, and it never runs again
        return key in ledger.begun or "value" in (end or {})
    if kind == "delegate" and end:
        child = records.unpack(end.get("task", ""), Task)
        return "reply" in end or child.status.state == COMPLETED
    return kind == "sleep" or (end is not None and "timeout" not in end)

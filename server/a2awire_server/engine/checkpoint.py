"""The agent's saved state, and the point in its turn that this state stands for."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any

_ENCODER = json.JSONEncoder(allow_nan=False, separators=(",", ":"))


@dataclass(slots=True)
class Checkpoint:
    """Stored as JSON, so its field names are part of the store format."""

    state: dict[str, Any] = field(default_factory=dict)  # the agent's own
    extensions: Sequence[str] = ()
    checkpoint: int = 0  # the number of the last record that `state` accounts for,
    ahead: Sequence[list[int]] = ()  # but for these ranges of events
    # What the function had counted by then. A rerun that uses the state counts on from here.
    artifacts: int = 0  # ids made
    output: str = ""  # the artifact that this turn's yields go to
    asked: dict[str, int] = field(default_factory=dict)  # times, by wording
    polls: int = 0  # of the inbox
    first_artifact: int | None = 0  # ids made before this turn; format 1 did not record it

    @classmethod
    def load(cls, stored: bytes | None, turn: int) -> "Checkpoint":
        """As the turn that began at record number `turn` finds it."""
        if not stored:
            return cls(checkpoint=turn)
        fields: dict[str, Any] = {"first_artifact": None, **json.loads(stored.decode())}
        fields.pop("reruns", None)  # format 1 counted crashes here
        saved = cls(**fields)
        if saved.checkpoint >= turn:
            return saved
        made = saved.artifacts
        return cls(saved.state, saved.extensions, turn, artifacts=made, first_artifact=made)

    def dump(self) -> bytes:
        members = dict(zip(self.__slots__, _members_of(self), strict=True))
        try:
            stored = _ENCODER.encode(members)
            if self.state:
                _refuse_other_keys(self.state)
        except (TypeError, ValueError, RecursionError) as error:
            raise TypeError(f"turn.state must hold only JSON values: {error}") from None
        return stored.encode()


_members_of = attrgetter(*Checkpoint.__slots__)


def same_state(one: bytes | None, other: bytes) -> bool:
    """Whether two dumps hold the same `state`, which comes first in each."""
    end = b',"extensions":['
    return (one or b'{"state":{}' + end).rpartition(end)[0] == other.rpartition(end)[0]


def _refuse_other_keys(value: Any) -> None:
    # JSON would turn the key 1 into "1", and the next turn would not find it.
    if isinstance(value, dict):
        if not all(isinstance(key, str) for key in value):
            raise TypeError("keys must be strings")
        value = list(value.values())
    if isinstance(value, list | tuple):
        for item in value:
            _refuse_other_keys(item)

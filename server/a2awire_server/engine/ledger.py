"""A task's private records, folded: all that the engine knows of a task beyond the Task itself."""

from a2awire_server.authoring.host import Reason
from a2awire_server.engine.records import Record


class Ledger:
    """Each `_on_` method takes one kind of record, and its docstring says what that kind means.

    A caller's messages are numbered from 0 in the order of the history. A record that has a
    `message` claims the next one as an answer or for the inbox. Any other starts a turn.
    """

    def __init__(self) -> None:
        self.taken = 0  # the number of the last inbox item that is accounted for
        self.last_message = 0
        self.claimed_message = 0
        self.signals: list[Record] = []  # not yet waited for
        self.unread: list[Record] = []
        self.children: dict[str, Record] = {}  # those that may be running, by their turn and key
        self.dropped: list[list[int]] = []  # ranges of events that a rewind took back
        self.keys_of: str | None = None  # for a retry, the task whose `turn.key`s it goes on using
        self._begin_turn(0, 0, "message")

    def _begin_turn(self, seq: int, message: int, reason: Reason) -> None:
        self.turn = seq  # the number of the record that began it; 0 for the first
        self.message = message
        self.reason = reason
        self.call: Record | None = None
        self.begun: dict[str, Record] = {}  # by key: a call's kind and name, such as "step:pay"
        self.ended: dict[str, Record] = {}
        self.abandoned: dict[str, Record] = {}
        self.outcomes: list[int] = []  # the numbers of the "end" records
        self.question: str | None = None  # the key of the question that is open
        self.reads: list[tuple[int, list[Record]]] = []
        self.polls = 0  # calls of `turn.inbox` that are known to have been made
        self.resume_kept = False
        self.rest: Record | None = None
        self.crashes = 0  # in a row, with no progress between
        self.all_crashes = 0
        self.time_used = 0.0  # of `--task-deadline`, by the runs that were put away

    def copy(self) -> "Ledger":
        twin = Ledger.__new__(Ledger)
        vars(twin).update(
            {name: v.copy() if type(v) in (list, dict) else v for name, v in vars(self).items()}
        )
        return twin

    def apply(self, record: Record, seq: int) -> None:
        """Raises for a kind that this release does not know."""
        record["seq"] = seq
        if "item" in record:
            self.taken = record["item"]
        if "polls" in record:
            self.polls = max(record["polls"], self.polls)
        if "message" in record:
            self.claimed_message = record["message"]
        getattr(self, "_on_" + record["is"])(record)

    def apply_message(self, seq: int) -> None:
        self.last_message += 1
        if self.last_message != self.claimed_message:
            self._begin_turn(seq, self.last_message, "message")

    def _on_turn(self, record: Record) -> None:
        """A turn begins with no new message: by `resume`, or for one from the inbox."""
        call = self.call
        self.unread = list(record.get("unread", self.unread))
        self._begin_turn(record["seq"], record["about"], record["reason"])
        self.call = call

    def _on_call(self, record: Record) -> None:
        """Who called, and with what request, for a rerun."""
        self.call = record

    def _on_begin(self, record: Record) -> None:
        """A wait began, with its deadline; or a step that must run only once."""
        self.begun[record["key"]] = record
        if "question" in record:
            self.question = record["key"]

    def _on_end(self, record: Record) -> None:
        """The outcome of a step or a wait, which every rerun is given."""
        key = record["key"]
        self.ended[key] = record
        self.outcomes.append(record["seq"])
        self.crashes = 0
        if key == self.question:
            self.question = None
        if "signal" in record:
            self.signals = [kept for kept in self.signals if kept["item"] != record["signal"]]
        if record.get("closed"):
            self.children.pop(f"{self.turn}:{key}", None)

    def _on_abandon(self, record: Record) -> None:
        """The function canceled a step, as the loser of a race. Its `output` so far stands."""
        self.abandoned[record["key"]] = record

    def _on_withdraw(self, record: Record) -> None:
        """The function no longer waits for the open question."""
        self.question = None

    def _on_child(self, record: Record) -> None:
        """A child is about to be sent; or has a `task`; or is `unsent` after all, or `closed`."""
        place = f"{self.turn}:{record['key']}"
        if record.get("unsent") or record.get("closed"):
            self.children.pop(place, None)
        else:
            self.children[place] = record

    def child(self, key: str) -> Record | None:
        return self.children.get(f"{self.turn}:{key}")

    def _on_signal(self, record: Record) -> None:
        """A signal came. It is kept until a wait of its name takes it."""
        self.signals.append(record)

    def _on_resume(self, record: Record) -> None:
        """`server.resume` came before this turn had paused for authorization."""
        self.resume_kept = True

    def _on_mail(self, record: Record) -> None:
        """A message came while the task ran."""
        self.unread.append(record)

    def _on_read(self, record: Record) -> None:
        """A call of `turn.inbox` took every unread message."""
        self.reads.append((record["polls"], self.unread))
        self.unread = []

    def _on_refuse(self, record: Record) -> None:
        """An inbox item was thrown away, such as an answer to a question that had gone."""

    def _on_save(self, record: Record) -> None:
        """The checkpoint was replaced. It is stored apart, since only the newest is needed."""
        if record.get("changed"):
            self.crashes = 0

    def _on_rewind(self, record: Record) -> None:
        """A rerun did not repeat some events, so their artifact was put back without them."""
        self.dropped += record["dropped"]

    def _on_rest(self, record: Record) -> None:
        """No function is running, and not because of a crash: it is queued, put away or drained."""
        self.rest = record
        self.time_used = record.get("used", self.time_used)

    def _on_run(self, record: Record) -> None:
        """The function is about to be called, after a rest or a crash."""
        self.rest = None
        if record.get("crashed"):
            self.crashes += 1
            self.all_crashes += 1

    def _on_failure(self, record: Record) -> None:
        """The traceback behind a reference id, for the operator."""

    def _on_retry(self, record: Record) -> None:
        """The records before this one were copied from a failed task."""
        self.keys_of = record["keys"]

    def _on_void(self, record: Record) -> None:
        """It keeps the place of a record that a retry did not copy."""

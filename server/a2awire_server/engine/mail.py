"""Takes the items of a task's inbox into its log. Only the task's owner does, and it decides."""

from a2awire_protocol import Message
from a2awire_protocol.lifecycle import INPUT_REQUIRED, WORKING
from a2awire_server.engine.attempt import Attempt
from a2awire_server.engine.records import Record, unpack


def take_mail(attempt: Attempt) -> list[str]:
    """Gives the keys of the waits that may now end."""
    woken = []
    for item in attempt.live.inbox:
        if item["item"] <= attempt.ledger.taken:
            continue
        if item["is"] == "signal":
            attempt.write(dict(item))
            woken.append(f"wait_for:{item['name']}")
        elif item["is"] == "resume" and attempt.state != INPUT_REQUIRED:
            attempt.write(dict(item))
        elif item["is"] == "answer" and (key := _question_answered(attempt, item)):
            _add_message(attempt, item, {"is": "end", "key": key})
            attempt.set_status(WORKING)
            woken.append(key)
        elif item["is"] == "mail":
            # Also past --max-unread, if several raced for its last place. Its send is on record,
            # so after a refusal here it could never be sent again.
            _add_message(attempt, item, {"is": "mail", "call": item["call"]})
        else:
            attempt.write({"is": "refuse", "item": item["item"]})
    return woken


def _question_answered(attempt: Attempt, item: Record) -> str | None:
    """None if that question has gone, or if the answer was sent after its deadline."""
    key = attempt.ledger.question
    asked = attempt.ledger.begun[key] if key else None
    if asked is None or asked["question"] != item["question"]:
        return None
    return key if asked["deadline"] is None or item["at"] <= asked["deadline"] else None


def _add_message(attempt: Attempt, item: Record, record: Record) -> None:
    message, number = unpack(item["sent"], Message), attempt.ledger.last_message + 1
    attempt.write(record | {"item": item["item"], "at": item["at"], "message": number})
    attempt.add_message(message)

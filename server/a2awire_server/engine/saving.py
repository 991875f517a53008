"""`turn.save`: how a run makes a checkpoint, and how a rerun goes on from one."""

from typing import TYPE_CHECKING

from a2awire_server.engine.attempt import Attempt
from a2awire_server.engine.calls import Calls
from a2awire_server.engine.checkpoint import same_state
from a2awire_server.engine.records import to_ranges

if TYPE_CHECKING:
    from a2awire_server.engine.run import Run


async def save(calls: Calls) -> None:
    run, attempt = calls.run, calls.attempt
    calls.enter("save")
    try:
        if not run.output.from_top:  # or the checkpoint that it has lies further on
            stored = dump_checkpoint(run, attempt)
            changed = not same_state(attempt.live.checkpoint, stored)
            attempt.write({"is": "save", "changed": changed})
            attempt.change().checkpoint = stored
        await attempt.stored()
        calls.check()
    finally:
        calls.leave()


def has_anything_to_keep(run: "Run", attempt: Attempt) -> bool:
    """At a pause: whether the next turn would find anything else with a checkpoint than without."""
    may_have_saved = attempt.has_ledger or attempt.live.checkpoint is not None
    return may_have_saved or run.checkpoint.state != {} or run.output.artifacts > 0


def dump_checkpoint(run: "Run", attempt: Attempt) -> bytes:
    """The state as it is now, accounting for all that the function has emitted."""
    saved, output = run.checkpoint, run.output
    output.skip_to_checkpoint()
    count_from_checkpoint(run)
    ahead = run.replay.unconfirmed() if run.replay else set()
    if run.has_calls:
        ahead.update(*(step.output for step in run.calls.steps))
        saved.asked, saved.polls = run.questions.counts(), run.calls.polls
    saved.checkpoint, saved.ahead = attempt.seq, to_ranges(sorted(ahead))
    saved.artifacts, saved.output = output.artifacts, output.yields_to
    stored = saved.dump()
    run.check_room(len(stored))
    return stored


def count_from_checkpoint(run: "Run") -> None:
    """Unless it runs from the top, the function has skipped what came before its last save."""
    saved = run.checkpoint
    if (saved.asked or saved.polls) and not run.output.from_top:
        run.questions.skip_to(saved.asked)
        run.mailbox.skip_to(saved.polls)

"""`turn.step`: work whose result is stored, so that a rerun need not do it again."""

import asyncio
import logging
from collections.abc import Callable
from typing import Any

from a2awire_server.authoring.endings import Ending
from a2awire_server.authoring.errors import StepFailed, StepInterrupted
from a2awire_server.engine.attempt import WAITING
from a2awire_server.engine.calls import Calls
from a2awire_server.engine.output import Step, current_step
from a2awire_server.engine.records import Record, from_ranges, to_ranges
from a2awire_server.engine.values import Values
from a2awire_server.runtime.functions import awaitable

log = logging.getLogger("a2awire.agent")

FIRST_RETRY_SECONDS, LAST_RETRY_SECONDS = 0.1, 30
_LONGEST_REASON = 2000

Performed = tuple[Record, BaseException | None]  # its outcome, and the exception behind a failure


async def run_step(
    calls: Calls, name: str, function: Callable[..., Any], args: Any, retries: int, once: bool
) -> Any:
    key, cause, step = calls.enter("step", name), None, Step(name, once)
    try:
        outcome = earlier = calls.ledger.ended.get(key)
        if outcome is None:
            await calls.before_new()
            if calls.attempt.phase is WAITING:
                await calls.idling.wake_up()
                calls.check()
            if key in calls.ledger.begun:
                outcome = calls.end(key, interrupted=True)
            else:
                if calls.run.replay and (abandoned := calls.ledger.abandoned.get(key)):
                    calls.run.replay.expect_again(from_ranges(abandoned["output"]))
                work = _perform(calls, key, step, function, args, retries)
                outcome, cause = await (calls.protect(work) if once else work)
        await calls.hand_out(outcome)
        if earlier and "output" in earlier:
            await calls.run.output.repeat_step(from_ranges(earlier["output"]))
    except asyncio.CancelledError:
        # A rerun may cancel it before it has begun, and must not take its output back for that.
        if (step.output or step in calls.steps) and not calls.run.over:
            calls.write({"is": "abandon", "key": key, "output": to_ranges(step.output)})
        raise
    finally:
        calls.leave()
    if "value" in outcome:
        return Values(function).read(outcome["value"])
    if "error" in outcome:
        raise StepFailed(name, outcome["error"], outcome["reason"]) from cause
    if "unstorable" in outcome:
        raise TypeError(
            f"the result of the step {name!r} cannot be stored: {outcome['unstorable']}"
        )
    raise StepInterrupted(name)


async def _perform(
    calls: Calls, key: str, step: Step, function: Callable[..., Any], args: Any, retries: int
) -> Performed:
    began = calls.parts.now_as_recorded()
    if step.once:
        calls.begin(key, None)
        await calls.attempt.stored()
        calls.check_writable()
    calls.steps.add(step)
    in_step = current_step.set(step)
    outcome: Record
    try:
        call = awaitable(function)
        value, cause = await (_retry(step, call, args, retries) if retries else call(*args)), None
    except Ending:
        raise
    except (Exception, SystemExit) as error:
        outcome, cause = {"error": type(error).__name__, "reason": _text_of(error)}, error
    else:
        try:
            outcome = {"value": Values(function).write(value)}
        except TypeError as error:
            outcome = {"unstorable": _text_of(error)}
    finally:
        current_step.reset(in_step)
        calls.steps.remove(step)
    if not step.once:
        calls.check()
    if step.output:
        outcome["output"] = to_ranges(step.output)
    return calls.write({"is": "end", "key": key, "began": began, **outcome}), cause


async def _retry(step: Step, call: Callable[..., Any], args: Any, retries: int) -> Any:
    for tried in range(retries):
        try:
            return await call(*args)
        except Ending:
            raise
        except Exception as error:
            log.warning("the step %r raised %s; trying again", step.name, type(error).__name__)
        await asyncio.sleep(min(FIRST_RETRY_SECONDS * 2 ** min(tried, 20), LAST_RETRY_SECONDS))
    return await call(*args)


def _text_of(error: BaseException) -> str:
    return str(error)[:_LONGEST_REASON].encode(errors="replace").decode()

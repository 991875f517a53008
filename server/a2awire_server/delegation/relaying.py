"""Puts a child's questions to its parent's caller, and takes the answers back."""

import itertools
from typing import NoReturn

from a2awire_client import Result
from a2awire_protocol import A2AError, Message, Part, Task, TaskStatus, UnsupportedOperation
from a2awire_server.authoring.messages import agent_message
from a2awire_server.delegation.contact import Contact, Ended
from a2awire_server.delegation.following import Follower
from a2awire_server.delegation.reach import is_out_of_reach, mark_of
from a2awire_server.engine.records import pack, unpack


class Relay:
    """Relays one child's questions. For the Nth, it records three outcomes in this order.

    "asked:N:NAME" is the child's status, "question:N:NAME" is our caller's answer, and
    "relayed:N:NAME" says that the child has that answer, or has refused it.
    """

    def __init__(self, contact: Contact, follower: Follower) -> None:
        self._contact = contact
        self._calls = contact.calls
        self._follower = follower

    async def until_ended(self) -> NoReturn:
        calls, ended, name = self._calls, self._calls.ledger.ended, self._contact.name
        answered, complaint, numbers = "", "", itertools.count()
        while True:
            number = next(numbers)
            asked_key, relayed_key = f"asked:{number}:{name}", f"relayed:{number}:{name}"
            if relayed_key not in ended:
                if asked_key not in ended:
                    status = await self._follower.next_pause(answered)
                    await calls.before_new()
                    calls.end(asked_key, status=pack(status))
                await calls.hand_out(ended[asked_key])
                status = unpack(ended[asked_key]["status"], TaskStatus)
                answer = await self._ask_our_caller(number, status, complaint)
                refusal = await self._pass_on(number, status, answer) if answer else ""
                calls.check()
                calls.end(relayed_key, pause="" if refusal else mark_of(status), refusal=refusal)
            answered, complaint = ended[relayed_key]["pause"], ended[relayed_key]["refusal"]

    async def _ask_our_caller(
        self, number: int, status: TaskStatus, complaint: str
    ) -> Message | None:
        """None if the child stops waiting for the answer."""
        calls, follower, name = self._calls, self._follower, self._contact.name
        words = list(status.message.parts) or [Part(text=f"{name} needs an answer.")]
        question = agent_message(*filter(None, [complaint]), *words)
        assert question
        follower.awaited_key = key = f"question:{number}:{name}"
        timeout = calls.parts.settings.pause_timeout  # for a delegation with none of its own
        with calls.run.questions.asker(timeout, self._contact.deadline) as me:
            watch = follower.watch(mark_of(status), asking=True)
            outcome = await calls.run.questions.put(
                me, key, question, lambda: follower.has_left(status), watch
            )
            if outcome is None:
                return None
            await calls.hand_out(outcome)
        if "timeout" in outcome:
            raise Ended(timeout=True)
        return calls.attempt.live.message(outcome["message"])

    async def _pass_on(self, number: int, status: TaskStatus, answer: Message) -> str:
        """Sends the answer to the child. Gives the words of its refusal, if there is one."""
        contact, context_id = self._contact, status.message.context_id
        asked = Result(Task(id=self._follower.task_id, status=status, context_id=context_id))

        async def send() -> str:
            try:
                remote, message_id = await contact.connect(), contact.id_for(f"answer {number}")
                await remote.answer(asked, *answer.parts, wait=False, message_id=message_id)
            except UnsupportedOperation:
                pass  # it has moved on, perhaps because an earlier run sent this answer
            except A2AError as error:
                if is_out_of_reach(error):
                    raise
                return f"That answer was refused: {error.message}"
            return ""

        # If the child has ended, an earlier run may have sent this in time: that is no time-out.
        return "" if self._follower.work.done() else await contact.until_reached(send)

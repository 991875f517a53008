"""One delegated task, from its send to its end."""

import asyncio
from urllib.parse import urlsplit

from opentelemetry import context, propagate, trace

from a2awire_client import Result
from a2awire_protocol import Message, names
from a2awire_server.authoring.endings import Failed
from a2awire_server.delegation.contact import Contact, Ended
from a2awire_server.delegation.following import Follower
from a2awire_server.delegation.mirror import Mirror
from a2awire_server.delegation.relaying import Relay
from a2awire_server.delegation.results import result_of
from a2awire_server.delegation.starting import Starter
from a2awire_server.engine.branches import current_branches
from a2awire_server.engine.calls import Calls
from a2awire_server.stores.model import Outcome


class Child:
    """Starts a child, follows it, relays its questions, and cancels it once nobody waits for it."""

    def __init__(
        self, calls: Calls, name: str, target: str, message: Message, mirror: bool
    ) -> None:
        self._calls = calls
        self._contact = contact = Contact(calls, name, target)
        self._mirror = Mirror(calls, contact.id_for("mirror")) if mirror else None
        self._starter = Starter(contact, message, self._depth(), self._mirror)
        self._follower: Follower | None = None

    async def result(self, timeout: float | None) -> Result:
        calls, contact = self._calls, self._contact
        calls.enter("delegate", contact.name)
        # The client's own tasks are not branches of the function.
        unwatched, traced = current_branches.set(None), context.attach(self._trace())
        try:
            self._check_limits()
            try:
                if contact.key not in calls.ledger.ended:
                    await calls.before_new()
                    contact.deadline = calls.begin(contact.key, timeout)
                    await self._run_to_end()
            finally:
                self._stop_following()
            await calls.hand_out(outcome := calls.ledger.ended[contact.key])
        finally:
            context.detach(traced)
            current_branches.reset(unwatched)
            calls.leave()
        return result_of(contact.name, outcome)

    def _trace(self) -> context.Context:
        """The trace for the child: ours, or the caller's if this server collects none."""
        if trace.get_current_span().get_span_context().is_valid:
            return context.get_current()
        return propagate.extract(self._calls.run.call.headers)

    def _depth(self) -> int:
        """How many delegations lie between the first caller and this child."""
        first = self._calls.attempt.live.fold.task.history[0]
        given = first.metadata.fields.get(names.DELEGATION_DEPTH)
        limit = self._calls.parts.settings.max_delegation_depth
        # The number is the caller's, and may be negative, infinite or NaN.
        return 1 + (int(min(given.number_value, limit)) if given and given.number_value > 0 else 0)

    def _check_limits(self) -> None:
        calls, limits = self._calls, self._calls.parts.settings
        if "@" in urlsplit(self._contact.target).netloc:
            raise ValueError("a target is stored, so it cannot hold credentials; use `connect=`")
        calls.children += 1
        if calls.children > limits.max_children:
            raise Failed(
                f"The turn passed this server's limit of {limits.max_children:,} children."
            )
        if self._depth() > (limit := limits.max_delegation_depth):
            raise Failed(
                f"The task is at this server's limit of {limit} delegations in a chain. "
                "Agents may be calling one another without end."
            )

    async def _run_to_end(self) -> None:
        try:
            task_id = await self._starter.start()
            self._follower = Follower(self._contact, task_id, self._mirror)
            await self._follower.first_look()
            await Relay(self._contact, self._follower).until_ended()
        except Ended as ended:
            self._calls.check()
            self._contact.end(ended.outcome)

    def _stop_following(self) -> None:
        if self._follower:
            self._follower.work.cancel()
        if self._contact.is_connected or self._contact.record:
            # A run that is being stopped leaves its child to the rerun, or to the task's clean-up.
            keeps_child = self._calls.run.stop_reason is not None
            self._calls.parts.capacity.background(self._hang_up(keeps_child))

    async def _hang_up(self, keeps_child: bool) -> None:
        """Disconnects, and cancels a child that has timed out or whose branch was canceled."""
        busy = [self._starter.sending, self._follower.work if self._follower else None]
        await asyncio.gather(*filter(None, busy), return_exceptions=True)
        await self._contact.hang_up()
        if not keeps_child and self._calls.is_writable:
            await self._cancel()

    async def _cancel(self) -> None:
        """If this fails, a rerun or the end of the parent will try again."""
        calls, contact = self._calls, self._contact
        # Its time-out is stored first, or a rerun would take the canceled child for the outcome.
        record = contact.record
        if not record or await calls.attempt.stored() is not Outcome.STORED:
            return
        settled = await calls.parts.delegator.cancel(calls.run.agent, [record])
        if settled and calls.is_writable and contact.key in calls.ledger.ended:
            contact.write(closed=True)

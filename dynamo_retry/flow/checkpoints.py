"""The places where one attempt may have to wait, behind one interface. Use them with the lock held."""

from collections.abc import Hashable
from typing import Protocol

from dynamo_retry.flow.admission import Hold
from dynamo_retry.flow.costs import CostEstimate
from dynamo_retry.flow.gate import Gate
from dynamo_retry.flow.messages import Shed, Standing
from dynamo_retry.flow.pacer import Pacer
from dynamo_retry.flow.queue import Queue, Ticket
from dynamo_retry.policy.backoff import Stop
from dynamo_retry.policy.classification import Failure
from dynamo_retry.policy.rules import Urgency

# One page can cost minutes at a low learned rate, which may be out of date. To ask the service costs nothing.
_LONGEST_STANDSTILL = 3.0  # seconds


class Checkpoint(Protocol):
    """One attempt's business with one gate or pacer."""

    @property
    def hold(self) -> Hold: ...

    @property
    def cause(self) -> Failure | None:
        """The throttle that it exists for."""

    def wait(self, now: float) -> float:
        """Joins the queue if it has not. Returns the seconds still to wait, and at zero the attempt has passed."""

    def jump(self, now: float) -> None:
        """Passes before its turn."""

    def shed(self, stop: Stop) -> Shed:
        """Says what turned the attempt away."""

    def cancel(self, now: float) -> None:
        """Nothing is sent, so gives up its place or gives back what it took."""


class AtPacer:
    """A `Checkpoint`."""

    def __init__(
        self, pacer: Pacer, least_units: float, cost: CostEstimate, urgency: Urgency, standing: Standing, *, firm: bool
    ) -> None:
        """A `firm` rate is kept even if that fails the call."""
        self._pacer, self._firm, self._in_doubt = pacer, firm, standing.in_doubt
        self._terms = least_units, cost, urgency, standing.seniority is not None
        self._ticket: Ticket | None = None
        self.paid, self.waited = 0.0, False

    @property
    def hold(self) -> Hold:
        if self._firm:
            return Hold.CEILING
        return Hold.GUESS if self._in_doubt or self._pacer.queue.waiters == 1 else Hold.RATE

    @property
    def cause(self) -> Failure | None:
        return self._pacer.cause

    def wait(self, now: float) -> float:
        queue = self._pacer.queue
        self._ticket = self._ticket or queue.join(*self._terms, now)
        if (wait := queue.wait(self._ticket, now)) and (self._firm or now < queue.active_at + _LONGEST_STANDSTILL):
            self.waited = True
            return wait
        queue.admit(self._ticket, now)
        self.paid, self._ticket = self._ticket.units, None
        return 0.0

    def jump(self, now: float) -> None:
        self.cancel(now)
        self._pacer.overflowed(now)

    def shed(self, stop: Stop) -> Shed:
        return Shed(stop, str(self._pacer.scope), self.cause, limited=self.cause is None)

    def cancel(self, now: float) -> None:
        if self._ticket:
            self._pacer.queue.leave(self._ticket)
        self._pacer.queue.charge(-self.paid, now)
        self.paid, self._ticket = 0.0, None


class AtGate:
    """A `Checkpoint`. A `risky` write stays out of the queue of probes while the outage lasts."""

    cause = None

    def __init__(self, gate: Gate, sort: Hashable, standing: Standing, *, risky: bool) -> None:
        self.gate, self._sort, self._risky = gate, sort, risky
        self._goes_first = standing.seniority is None  # a call that has not failed yet is the better probe
        self._place: tuple[Queue, Ticket] | None = None

    @property
    def hold(self) -> Hold:
        return Hold.RISKY_OUTAGE if self._risky and self.gate.down else Hold.OUTAGE

    def wait(self, now: float) -> float:
        queue = None if self.gate.lets_try(self._sort, now) else self.gate.queue
        if self._place and (self._place[0] is not queue or self.hold is Hold.RISKY_OUTAGE):
            self.cancel(now)
        if queue is None:
            return 0.0
        if self.hold is Hold.RISKY_OUTAGE:
            return self.gate.risky_wait(now)
        self._place = self._place or (queue, queue.join(1, CostEstimate(), Urgency.LIVE, self._goes_first, now))
        if not (wait := queue.wait(self._place[1], now)):
            queue.admit(self._place[1], now)
            self._place = None
        return wait

    def jump(self, now: float) -> None:
        self.cancel(now)

    def shed(self, stop: Stop) -> Shed:
        return Shed(Stop.OUTAGE, f"{self.gate.table or 'DynamoDB'} is failing with {self.gate.code}")

    def cancel(self, now: float) -> None:
        if self._place:
            self._place[0].leave(self._place[1])
        self._place = None

"""A token bucket with a queue in front of it.

Nobody hands out turns: each waiter asks how long it still has to wait, and is admitted when the answer is zero. So a
change of rate reaches those who already wait, and no thread is needed to wake them. Asking takes constant time.
"""

from collections import OrderedDict

from dynamo_retry.flow.costs import CostEstimate
from dynamo_retry.policy.rules import Urgency

_BURST_SECONDS = 0.1  # of the rate, that an idle bucket saves up
_PREPAID_SECONDS = 1.0  # a larger request goes once this much is saved, and whoever comes next waits out the rest
_BULK_SHARE = 0.1  # of the rate, that batches and scans keep however many live calls wait
_UNLIMITED = 1e12  # units a second; infinity would turn the sums into NaN
_COST_TOLERANCE = 1.25  # a lane is measured again when an estimate has changed by this factor


class Ticket:
    """One place in a queue."""

    __slots__ = ("cost", "lane", "least_units", "start", "units")

    def __init__(self, lane: "_Lane", least_units: float, cost: CostEstimate) -> None:
        self.lane, self.least_units, self.cost = lane, least_units, cost
        self.units = self.start = 0.0  # what it will be charged, and the units that joined its lane before it


class _Lane:
    """The tickets of one priority, in order of arrival. `front` and `back` count the units that left and joined."""

    def __init__(self, urgency: Urgency) -> None:
        self.urgency = urgency
        self.tickets: OrderedDict[Ticket, None] = OrderedDict()
        self.front = self.back = self.served_at = 0.0
        self.stale = False

    def place(self, ticket: Ticket) -> None:
        ticket.start, ticket.units = self.back, ticket.least_units * ticket.cost.factor
        self.back += ticket.units

    def units_waiting(self) -> float:
        if self.stale or not self.tickets:
            self.front = self.back = 0.0
            self.stale = False
            for ticket in self.tickets:
                self.place(ticket)
        return self.back - self.front

    def remove(self, ticket: Ticket, *, served: bool) -> None:
        if served or ticket is next(iter(self.tickets)):
            self.front += ticket.units
        elif ticket is next(reversed(self.tickets)):
            self.back -= ticket.units
        else:
            self.stale = True
        del self.tickets[ticket]


class Queue:
    """Admits capacity units at a rate: the more urgent calls first, then retries, and then in order of arrival."""

    def __init__(self, rate: float, now: float, balance: float = 0.0) -> None:
        self._rate, self._balance, self._counted_at = min(rate, _UNLIMITED), balance, now
        self._lanes = [_Lane(urgency) for urgency in Urgency for _ in ("retries", "first attempts")]
        self.waiters = 0
        self.active_at = now  # when it last admitted a request, or was told its rate

    @property
    def rate(self) -> float:
        """Units a second."""
        return self._rate

    @property
    def has_bulk_waiting(self) -> bool:
        return any(lane.tickets for lane in self._lanes if lane.urgency is not Urgency.LIVE)

    def first_attempts(self, urgency: Urgency) -> int:
        """The waiters that are no retries."""
        return len(self._lanes[2 * urgency + 1].tickets)

    def set_rate(self, rate: float, now: float) -> None:
        self._refill(now)
        self._rate, self.active_at = min(rate, _UNLIMITED), now

    def join(self, least_units: float, cost: CostEstimate, urgency: Urgency, ahead: bool, now: float) -> Ticket:
        """`ahead` puts it before the others of its urgency, as a pacer does with a retry."""
        self._refill(now)
        lane = self._lanes[2 * urgency + (not ahead)]
        if not lane.units_waiting():
            lane.served_at = now
        ticket = Ticket(lane, least_units, cost)
        lane.place(ticket)
        if not self.waiters:
            self._balance = min(self._balance, max(self._rate * _BURST_SECONDS, self._prepaid(ticket)))
        lane.tickets[ticket] = None
        self.waiters += 1
        return ticket

    def wait(self, ticket: Ticket, now: float) -> float:
        """Seconds still to wait, at the present rate."""
        self._refill(now)
        lane = ticket.lane
        lane.stale |= not 1 / _COST_TOLERANCE < ticket.least_units * ticket.cost.factor / ticket.units < _COST_TOLERANCE
        lane.units_waiting()
        own = max(0.0, ticket.start - lane.front) + self._prepaid(ticket)
        others = sum(each.units_waiting() for each in self._lanes[: self._lanes.index(lane)] if each.tickets)
        wait = (others + own - self._balance) / self._rate
        if lane.urgency is Urgency.BULK:
            by_share = (own + ticket.units - self._prepaid(ticket)) / (_BULK_SHARE * self._rate) - (
                now - lane.served_at
            )
            wait = min(wait, max(by_share, -self._balance / self._rate))
        wait += self._counted_at - now  # what is left of a pause
        return wait if wait > 1e-4 else 0.0

    def admit(self, ticket: Ticket, now: float) -> None:
        ticket.lane.remove(ticket, served=True)
        ticket.lane.served_at = self.active_at = now
        self.waiters -= 1
        self._balance -= ticket.units

    def leave(self, ticket: Ticket) -> None:
        ticket.lane.remove(ticket, served=False)
        self.waiters -= 1

    def charge(self, units: float, now: float) -> None:
        """Corrects an estimate, up or down, or counts a request that did not queue."""
        self._refill(now)
        self._balance -= units

    def empty(self, until: float) -> None:
        """The bucket has nothing in it, and starts to fill at this time."""
        self._balance, self._counted_at = 0.0, until

    def is_busy(self, now: float) -> bool:
        self._refill(now)
        return self.waiters > 0 or self._balance < 0

    def _prepaid(self, ticket: Ticket) -> float:
        return min(ticket.units, self._rate * _PREPAID_SECONDS)

    def _refill(self, now: float) -> None:
        if now > self._counted_at:
            self._balance += (now - self._counted_at) * self._rate
            self._counted_at = now

"""A token bucket with a queue in front of it.

Nobody hands out turns: each waiter asks how long it still has to wait, and is admitted when the answer is zero. So a
change of rate reaches those who already wait, and one who never comes back blocks no one. Asking takes constant time.
"""

import math
from collections import OrderedDict

_BURST_SECONDS = 0.1
_PREPAID_SECONDS = 1.0  # of a larger request, the rest is paid by whoever comes next


class Price:
    """Units that a kind of request has been costing, over the least that it could. Queued tickets follow it."""

    def __init__(self) -> None:
        self.factor = 1.0
        self.reports = 0

    def learn(self, factor: float) -> None:
        self.reports += 1
        self.factor += (factor - self.factor) / min(self.reports, 10)


class Ticket:
    __slots__ = ("divisible", "lane", "least", "price", "start", "units")

    def __init__(self, lane: "_Lane", least: float, price: Price, divisible: bool) -> None:
        self.lane, self.least, self.price, self.divisible = lane, least, price, divisible
        self.units = self.start = 0.0


class _Lane:
    """Tickets in order of arrival, laid end to end on a scale of units."""

    def __init__(self) -> None:
        self.tickets: OrderedDict[Ticket, None] = OrderedDict()
        self.front = self.back = 0.0
        self.stale = False

    def place(self, ticket: Ticket) -> None:
        ticket.start, ticket.units = self.back, ticket.least * ticket.price.factor
        self.back += ticket.units

    def refresh(self) -> None:
        if self.stale or not self.tickets:
            self.front = self.back = 0.0
            self.stale = False
            for ticket in self.tickets:
                self.place(ticket)


class Line:
    def __init__(self, rate: float, now: float, balance: float = 0.0) -> None:
        self._rate, self._balance, self._counted_at = rate, balance, now
        self._retries, self._newcomers = _Lane(), _Lane()
        self.depth = math.inf  # the units that the service's bucket holds, if that is less than a batch

    @property
    def rate(self) -> float:
        """Units a second."""
        return self._rate

    @property
    def waiters(self) -> int:
        return len(self._retries.tickets) + len(self._newcomers.tickets)

    @property
    def backlog(self) -> float:
        """Seconds of work in the queue."""
        return sum(lane.back - lane.front for lane in (self._retries, self._newcomers)) / self._rate

    def set_rate(self, rate: float, now: float) -> None:
        self._refill(now)
        self._rate = rate

    def join(self, least: float, price: Price, now: float, *, retry: bool = False, divisible: bool = False) -> Ticket:
        """A retry has had its turn once, and goes before all newcomers."""
        self._refill(now)
        lane = self._retries if retry else self._newcomers
        lane.refresh()
        ticket = Ticket(lane, least, price, divisible)
        lane.place(ticket)
        if not self.waiters:
            self._balance = min(self._balance, max(self._rate * _BURST_SECONDS, self._prepaid(ticket)))
        lane.tickets[ticket] = None
        return ticket

    def wait(self, ticket: Ticket, now: float) -> float:
        """Seconds still to wait at the present rate. At zero the ticket has been admitted, and has left the line."""
        self._refill(now)
        lane = ticket.lane
        lane.stale |= not 0.8 < ticket.least * ticket.price.factor / ticket.units < 1.25
        self._retries.refresh()
        lane.refresh()
        ahead = max(0.0, ticket.start - lane.front)
        if lane is self._newcomers:
            ahead += self._retries.back - self._retries.front
        wait = (ahead + self._prepaid(ticket) - self._balance) / self._rate
        if wait > 1e-4:
            return wait
        del lane.tickets[ticket]
        lane.front += ticket.units
        self._balance -= ticket.units
        return 0.0

    def leave(self, ticket: Ticket) -> None:
        """Give up a place. Harmless once the ticket has been admitted."""
        lane = ticket.lane
        if ticket not in lane.tickets:
            return
        if ticket is next(reversed(lane.tickets)):
            lane.back -= ticket.units
        elif ticket is next(iter(lane.tickets)):
            lane.front += ticket.units
        else:
            lane.stale = True
        del lane.tickets[ticket]

    def charge(self, units: float) -> None:
        """Correct an estimate, up or down."""
        self._balance -= units

    def empty(self, now: float) -> None:
        """The service's bucket has just been seen empty, so ours is too."""
        self._balance, self._counted_at = 0.0, now

    def in_debt(self, now: float) -> bool:
        self._refill(now)
        return self._balance < 0

    def _prepaid(self, ticket: Ticket) -> float:
        """DynamoDB lets one large request overdraw, but cuts a batch off where the bucket runs dry."""
        return min(ticket.units, self.depth if ticket.divisible else self._rate * _PREPAID_SECONDS)

    def _refill(self, now: float) -> None:
        if now > self._counted_at:
            self._balance += (now - self._counted_at) * self._rate
            self._counted_at = now

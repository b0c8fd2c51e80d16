"""What decides a pacer's rate."""

from typing import NamedTuple, Protocol


class Sample(NamedTuple):
    """The part of one request that was accepted, or the part that was refused."""

    units: float
    items: int
    sent_at: float
    waited: bool  # the rate held it back
    live: bool  # it is no batch or scan
    live_waiting: int  # the other live calls that are in the queue, or backing off after a throttle
    alone: bool  # no other call of any sort is


class Controller(Protocol):
    """Is told what the service accepted and refused, and says how fast to send."""

    @property
    def rate(self) -> float:
        """Capacity units a second, or `math.inf` to let everything through."""

    def accepted(self, sample: Sample, now: float) -> float:
        """Returns units to lend the queue, or below zero to take back."""

    def refused(self, sample: Sample, now: float) -> float | None:
        """Returns the seconds for which to send nothing, after which the queue's bucket starts empty; or None."""

    def overflowed(self, now: float) -> None:
        """A call has left the queue and gone ahead, because its turn would have come too late."""


class FixedRate(NamedTuple):
    """A ceiling from LIMITS, which nothing moves."""

    rate: float

    def accepted(self, sample: Sample, now: float) -> float:
        return 0.0

    def refused(self, sample: Sample, now: float) -> float | None:
        return None

    def overflowed(self, now: float) -> None:
        pass


class Window:
    """What the service accepted and refused since a throttle.

    Its token bucket is empty at every throttle, so what it accepts between two of them is our share of its refill. That
    is true to within one item, so the counts are in items of the largest size.
    """

    def __init__(self, start: float, item_units: float = 0.0) -> None:
        self.start, self.item_units = start, item_units
        self._accepted = self._refused = self.largest_refused = 0.0  # units

    @property
    def accepted(self) -> float:
        return self._accepted and self._accepted / self.item_units

    @property
    def refused(self) -> float:
        return self._refused / self.item_units

    def accept(self, sample: Sample) -> None:
        self._accepted += sample.units
        self.item_units = max(self.item_units, sample.units / sample.items)

    def refuse(self, sample: Sample) -> None:
        self._refused += sample.units
        self.largest_refused = max(self.largest_refused, sample.units)
        self.item_units = max(self.item_units, sample.units / sample.items)

    def share(self, now: float) -> float:
        """Units a second."""
        return self._accepted / (now - self.start)

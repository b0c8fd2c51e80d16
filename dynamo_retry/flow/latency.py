"""How long replies take, and how many second copies of silent reads may be sent.

Both are updated on every call without a lock. A lost update only makes an estimate a little older.
"""

from collections import deque

from dynamo_retry.policy.entries import READ_UNIT_BYTES

_SAMPLES, _REVIEW_EVERY = 100, 10
_UNLEARNED_DELAY = 1.0
# A read is copied when it is well past nearly all others. A higher percentile would land among the stalls themselves.
_PERCENTILE, _HEADROOM = 0.95, 1.5
_SHORTEST_DELAY = 0.01  # below this, the scheduler's noise would pass for silence
_RECENT_SECONDS = 2.0  # a write that is held back brings no news, so old news must not hold it back for long

_EARNED = 0.05  # copies, for each read
_FIRST_ALLOWANCE, _MOST_SAVED = 10.0, 20.0  # copies; a default pool's 10 connections can all die together
_COST_OF_A_LOSER = 5.0  # so copies that gain nothing stay under 1% of reads


class Latency:
    """The recent replies to one operation on one table or index."""

    def __init__(self) -> None:
        self.hedge_delay = _UNLEARNED_DELAY
        self.weight = 1.0  # how many small reads the last reply was worth
        self._samples: deque[float] = deque(maxlen=_SAMPLES)
        self._count, self._seen_at = 0, 0.0
        self._earlier, self._round_began = 0.0, 0.0  # the last reply that came before this round, and when

    def add(self, seconds: float, size: int, now: float) -> None:
        if now - seconds >= self._round_began:  # replies that were under way together can all share one pause
            self._earlier, self._round_began = self._samples[-1] if self._samples else 0.0, now
        self._samples.append(seconds)
        self._count += 1
        self._seen_at, self.weight = now, 1 + size // READ_UNIT_BYTES
        if not self._count % _REVIEW_EVERY:
            ordered = sorted(self._samples)
            self.hedge_delay = max(_SHORTEST_DELAY, _HEADROOM * ordered[int(_PERCENTILE * (len(ordered) - 1))])

    def recent(self, now: float) -> float:
        """The lower of the last two rounds, which one slow moment cannot raise. Zero if they are old."""
        if not self._samples or now - self._seen_at > _RECENT_SECONDS:
            return 0.0
        return min(self._samples[-1], self._earlier)


class HedgeBudget:
    """Reads earn copies, and both count by their weight."""

    def __init__(self) -> None:
        self._balance = _FIRST_ALLOWANCE

    def earn(self, weight: float) -> None:
        if self._balance < _MOST_SAVED:
            self._balance = min(_MOST_SAVED, self._balance + _EARNED * weight)

    def spend(self, weight: float) -> bool:
        """A large page overdraws."""
        if self._balance < 1:
            return False
        self._balance -= weight
        return True

    def lost(self, weight: float) -> None:
        self._balance -= (_COST_OF_A_LOSER - 1) * weight

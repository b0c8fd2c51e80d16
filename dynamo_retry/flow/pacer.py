"""The pace of one scope: a fixed ceiling, or a rate learned from its throttles."""

import math
from typing import NamedTuple

from dynamo_retry.flow.demand import Scope
from dynamo_retry.flow.line import Line
from dynamo_retry.flow.share import Share
from dynamo_retry.policy.classification import CANCELLED, THROUGHPUT_EXCEEDED, Failure

_STARVING_SECONDS, _STARVING_CALLERS = 2.0, 6  # a few large requests make a long queue too
_DEEP_CUT = 0.1  # probing alone loses only the last entry or two of a batch


class Load(NamedTuple):
    units: float = 0.0
    items: int = 0


class Pacer:
    """By itself, it keeps the rate that its line was given."""

    cause: Failure | None = None  # the last throttle, which a shed call is given
    accepted_at = shed_at = -math.inf

    def __init__(self, scope: Scope, line: Line, now: float) -> None:
        self.scope, self.line, self.needed_at = scope, line, now

    @property
    def is_sure(self) -> bool:
        """Whether a predicted wait is good enough to shed a call on."""
        return True


class LearningPacer(Pacer):
    def __init__(self, scope: Scope, share: Share, now: float) -> None:
        super().__init__(scope, Line(1.0, now), now)
        self._share, self._cut_at = share, 0.0

    @property
    def is_sure(self) -> bool:
        return self._share.is_sure

    @property
    def is_pacing(self) -> bool:
        return self._share.rate < math.inf

    def accepted(self, load: Load, sent_at: float, paced: bool, now: float) -> None:
        self.accepted_at = now
        self._share.accepted(*load, sent_at, paced)
        self._follow_share(now)

    def refused(self, load: Load, taken: Load, failure: Failure, sent_at: float, paced: bool, now: float) -> None:
        """`taken` is the part of the same request that was accepted."""
        code = THROUGHPUT_EXCEEDED if failure.code == CANCELLED else failure.code
        reasons = failure.reasons or (self.cause.reasons if self.cause else ())
        self.cause, self.needed_at = Failure(failure.kind, code, reasons=reasons), now
        if not (paced and self._found_bucket_full(load.units, taken.units)):
            crowded = self.line.backlog > _STARVING_SECONDS and self.line.waiters >= _STARVING_CALLERS
            self._share.refused(*load, sent_at, now, crowded=crowded, shedding=now - self.shed_at < 1)
        self._follow_share(now)
        self.line.empty(now)

    def _found_bucket_full(self, refused: float, taken: float) -> bool:
        """A batch that is larger than the service's bucket is cut however long it waits, and that is not our rate."""
        line = self.line
        if line.depth == math.inf:
            # Most of it was refused, or twice running a good part was, and at the very same point.
            if 0 < taken < refused or (0 < taken == self._cut_at and refused > _DEEP_CUT * taken):
                line.depth = taken
            self._cut_at = taken
            return line.depth < math.inf
        depth = line.depth
        # In a search we come too early on purpose, so getting less says nothing about the bucket.
        if taken > depth * 1.1 or (taken < depth / 2 and not self._share.is_searching):
            line.depth = math.inf
        return taken >= depth

    def _follow_share(self, now: float) -> None:
        self.line.set_rate(min(self._share.rate, 1e9), now)

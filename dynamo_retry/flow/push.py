"""Decides when to send more after a throttle, not less.

A neighbour that does not pace, or a hot partition that no reason names, refuses the same share of requests however
slowly we send, so cut after cut would end near zero. A process in a crowded fleet sees much the same, and if all of
them pushed, all would lose. So a push needs lasting evidence, or callers who starve; and it ends when it does not pay.
"""

import math

_FACTOR, _PAID = 3.0, 1.4  # times the share: what a push sends, and what it must gain to go on
_FLEET_LOSS = (
    0.23  # among processes that pace, the share refused stays under this over the root of their items a second
)
_MOST_SURPRISE, _MOST_CALM, _EVIDENCE = 1.5, 2.0, 6.0  # in doublings of that share


class Push:
    def __init__(self) -> None:
        self._from = 0.0
        self._early = 0
        self._surprise = 0.0

    @property
    def rate(self) -> float:
        """Zero unless we push."""
        return _FACTOR * self._from

    @property
    def is_likely(self) -> bool:
        return self._early >= 2

    def judge(self, share: float, loss: float, items_a_second: float, *, early: bool, starving: bool) -> None:
        """Takes measurements that do not overlap. An `early` throttle came while we sent less than our share."""
        in_vain = share < _PAID * self._from
        self._early = self._early + 1 if early and not in_vain else 0
        if in_vain:
            self._surprise = min(self._surprise, _EVIDENCE) - 1
        elif not self._from:
            surprise = math.log2(loss * math.sqrt(max(1.0, items_a_second)) / _FLEET_LOSS)
            self._surprise = max(0.0, self._surprise + max(-_MOST_CALM, min(surprise, _MOST_SURPRISE)))
        self._from = share if self._surprise >= _EVIDENCE or (starving and self.is_likely) else 0.0

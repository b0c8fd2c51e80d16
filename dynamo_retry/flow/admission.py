"""Whether a call that would have to queue goes now, waits or is shed.

A number that the user chose may fail a call. What we merely learned may delay it, and then lets it try its luck.
"""

import enum

from dynamo_retry.flow.messages import TimeLeft

_NO_TIME = 0.001  # seconds; less than a sleep can be trusted with


class Hold(enum.Enum):
    """Why there is a queue."""

    CEILING = enum.auto()  # LIMITS, or the pace of background work
    RATE = enum.auto()  # a learned rate, at which others wait too
    GUESS = enum.auto()  # a learned rate, for a call that is alone there or is a write in doubt
    OUTAGE = enum.auto()
    RISKY_OUTAGE = enum.auto()  # for a write that a lost reply would leave in doubt


class Overrun(enum.Enum):
    """What the wait would run into. The first that applies counts."""

    NO_TIME = enum.auto()  # there is none left to wait in
    QUEUE_LIMIT = enum.auto()  # MAX_QUEUE_WAIT
    HARD_DEADLINE = enum.auto()
    DEFAULT_DEADLINE = enum.auto()
    HALF_TIME = enum.auto()  # half of the default deadline; the other half is kept for plain retries
    NOTHING = enum.auto()


class Verdict(enum.Enum):
    """What the call does."""

    GO = enum.auto()
    WAIT = enum.auto()
    SHED = enum.auto()


GO, WAIT, SHED = Verdict

# An outage can end at any moment, so the wait that is predicted there is no reason to leave.
# fmt: off
_TABLE = {
    #                         CEILING  RATE  GUESS OUTAGE RISKY_OUTAGE
    Overrun.NO_TIME:          (SHED,   GO,   GO,   GO,    SHED),
    Overrun.QUEUE_LIMIT:      (SHED,   SHED, GO,   WAIT,  WAIT),
    Overrun.HARD_DEADLINE:    (SHED,   SHED, GO,   WAIT,  WAIT),
    Overrun.DEFAULT_DEADLINE: (SHED,   GO,   GO,   WAIT,  WAIT),
    Overrun.HALF_TIME:        (WAIT,   GO,   GO,   WAIT,  WAIT),
    Overrun.NOTHING:          (WAIT,   WAIT, WAIT, WAIT,  WAIT),
}
# fmt: on


def overrun(wait: float, waited: float, left: TimeLeft, max_queue_wait: float) -> Overrun:
    """`wait` is the predicted time still to wait, after `waited` in this attempt's queues."""
    if min(left) <= _NO_TIME:
        return Overrun.NO_TIME
    if waited + wait > max_queue_wait:
        return Overrun.QUEUE_LIMIT
    if wait > left.hard:
        return Overrun.HARD_DEADLINE
    if wait > left.soft:
        return Overrun.DEFAULT_DEADLINE
    return Overrun.HALF_TIME if waited + wait > (waited + left.soft) / 2 else Overrun.NOTHING


def verdict(hold: Hold, problem: Overrun) -> Verdict:
    return _TABLE[problem][hold.value - 1]

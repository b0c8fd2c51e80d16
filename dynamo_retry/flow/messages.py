"""What goes through the door, in both directions. All of it is frozen."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from dynamo_retry.policy.backoff import Stop, Turn
from dynamo_retry.policy.classification import Failure
from dynamo_retry.policy.entries import Entry
from dynamo_retry.policy.extras import NONE, Extras


class Standing(NamedTuple):
    """What an attempt's earlier ones mean for its place in a queue."""

    seniority: int | None = None  # from its call's first failure on; the older call has the lower number
    in_doubt: bool = False  # an earlier attempt may have been applied, and this one could settle that


class TimeLeft(NamedTuple):
    """Seconds until the latest start of an attempt."""

    hard: float  # under a deadline that the user set
    soft: float  # under the default one, which counts only our own waits


class Wait(NamedTuple):
    """Sleep, and then ask again."""

    seconds: float
    counts: bool = True  # against the default deadline
    cause: Failure | None = None  # the throttle behind the queue


class Describe(NamedTuple):
    """Call DescribeTable, give the permit what came of it, and then ask again."""

    table: str
    refresh: bool  # there is an older description to go by, so a call must not be kept waiting for this one


class Shed(NamedTuple):
    """Do not send it."""

    stop: Stop
    place: str = ""  # what held it up
    cause: Failure | None = None  # the throttle behind a learned rate
    limited: bool = False  # it was LIMITS


class Result(NamedTuple):
    """What became of an attempt."""

    seniority: int | None
    seconds: float
    failure: Failure | None = None
    reply: Mapping[str, Any] = {}
    size: int = 0  # of the reply, in bytes
    extras: Extras = NONE
    left: Sequence[Entry] = ()  # a batch's entries that were not processed
    throttled: Sequence[Entry] = ()  # those of them that were refused for want of capacity


class Outage(NamedTuple):
    """An outage has started or ended."""

    started: bool
    seconds: float  # since its first failure
    table: str | None  # None if the host cannot be reached
    code: str


class Receipt(NamedTuple):
    """What the caller should know once its permit is settled."""

    turn: Turn = Turn()
    others_served: bool = False  # other throttled calls have been served since its last attempt
    futile: bool = False  # the outage has gone on for longer than this call would wait
    outages: Sequence[Outage] = ()
    items: int = 0  # of paced work that it got done
    units: float = 0.0


class Pace(NamedTuple):
    """One scope that is being paced."""

    scope: str
    rate: float  # capacity units a second
    waiters: int
    learned: bool  # False for a ceiling from LIMITS

"""The settings that hold for one call, with every `auto` resolved. No other module decides what `auto` means."""

import enum
import math
from dataclasses import dataclass
from typing import NamedTuple

from dynamo_retry.policy.names import short_name
from dynamo_retry.policy.operations import Operation, Shape
from dynamo_retry.policy.request import Request
from dynamo_retry.policy.writes import Safety
from dynamo_retry.settings import Settings

# DynamoDB's guide suggests retrying for about a minute. Whoever waits for one item has usually left by then.
_SHORT_DEADLINE, _LONG_DEADLINE = 10.0, 60.0
_STOCK_MARGIN = 1.1  # over stock botocore's waits, so that its last attempt fits too
STOCK_LONGEST_WAIT = 20.0

_DEFAULTS = Settings()


class Urgency(enum.IntEnum):
    """Who goes first where calls queue."""

    LIVE = 0  # single items, queries and transactions
    BULK = 1  # batches and scans
    BACKGROUND = 2


class ThrottleBackoff(enum.Enum):
    """How a call backs off from a throttle."""

    AS_SET = enum.auto()
    QUICK = enum.auto()  # with a short cap, and the oldest calls may go sooner
    SLOW = enum.auto()  # as slowly as stock botocore: streams and the control plane have no pacer to do better


class ClientConfig(NamedTuple):
    """What the client's own configuration asks for."""

    attempts: int | None  # None unless somebody set a limit
    legacy: bool
    read_timeout: float


class Stock(NamedTuple):
    """What stock botocore would give a call: its attempts, and the longest that it would wait between them in all."""

    attempts: int
    throttle_seconds: float
    transient_seconds: float


@dataclass(frozen=True, slots=True)
class Rules:
    """What holds for one call. Durations are seconds, and no limit is `math.inf`."""

    settings: Settings
    client: ClientConfig
    stock: Stock
    deadline: float
    hard: bool  # the user chose the deadline, so it counts all time and cuts attempts short; else only our waits count
    max_attempts: float
    inherits_attempts: bool  # the limit is the client's, so the attempts are spread as far as stock would spread them
    read_timeout: float
    shortens_timeout: bool  # ATTEMPT_TIMEOUT is under the client's own
    hedge_after: float | None  # None to learn it
    may_transact: bool  # it may have to be sent as a transaction
    urgency: Urgency
    patient: bool  # waiting in a queue that moves does not count against a deadline that is not hard
    max_queue_wait: float
    metered: bool  # what it costs may have to be counted even when nothing is throttled
    gated: bool  # it waits out an outage behind the probes
    paced: bool  # it queues at a learned rate
    throttle_backoff: ThrottleBackoff

    def meters(self, request: Request) -> bool:
        limited = (limit.table == short_name(table) for limit in self.settings.limits for table in request.tables)
        return self.urgency is Urgency.BACKGROUND or any(limited)

    def may_resend(self, request: Request) -> bool:
        """Whether an attempt that may have been applied can be followed by another."""
        mode = self.settings.unsafe_writes
        if request.reads or mode == "resend":
            return True
        return request.safety is Safety.TOKEN if mode == "strict" else request.safety is not Safety.UNSAFE

    def repeats_harmlessly(self, request: Request) -> bool:
        """Whether the caller can simply make the call again. A token does not help there: a new call gets a new one."""
        return request.safety is Safety.REPEATABLE and self.may_resend(request)

    def risks_unknown_outcome(self, request: Request) -> bool:
        """Whether one lost reply could end the call in `OutcomeUnknown`."""
        if request.reads or self.settings.unsafe_writes == "resend":
            return False
        return request.safety is not Safety.TOKEN and not self.repeats_harmlessly(request)


def resolve(settings: Settings, deadline_given: bool, client: ClientConfig, operation: Operation, reads: bool) -> Rules:
    """`deadline_given` says that DEADLINE was given, and did not come with the profile."""
    stock, background = _stock(client), settings.profile == "background"
    takes_long = operation.shape is Shape.BATCH or (operation.shape is Shape.PAGE and reads)
    deadline = settings.deadline
    if deadline == "auto":
        usual = _LONG_DEADLINE if takes_long or operation.shape is Shape.OTHER else _SHORT_DEADLINE
        inherits = settings.max_attempts == "auto"
        deadline = max(usual, _STOCK_MARGIN * stock.throttle_seconds) if inherits else usual
    attempts = (client.attempts or math.inf) if settings.max_attempts == "auto" else settings.max_attempts
    timeout = math.inf if isinstance(settings.attempt_timeout, str) else settings.attempt_timeout
    hedge: float | None = math.inf
    if reads and settings.hedge != "off":  # whoever allows one attempt wants one request, unless HEDGE says otherwise
        hedge = settings.hedge if settings.hedge != "auto" else None if attempts > 1 else math.inf
    bulk = operation.shape is Shape.BATCH or operation.sweeps
    return Rules(
        settings=settings,
        client=client,
        stock=stock,
        deadline=deadline,
        # Background work never fails for being slow, so its profile's deadline works as `auto` does.
        hard=settings.deadline != "auto" and (deadline_given or not background),
        max_attempts=attempts,
        inherits_attempts=settings.max_attempts == "auto" and client.attempts is not None,
        read_timeout=min(timeout, client.read_timeout),
        shortens_timeout=timeout < client.read_timeout,
        hedge_after=hedge,
        may_transact=settings.unsafe_writes == "transact" and operation.action is not None,
        urgency=Urgency.BACKGROUND if background else Urgency.BULK if bulk else Urgency.LIVE,
        patient=takes_long or background,
        max_queue_wait=math.inf if settings.max_queue_wait == "auto" else settings.max_queue_wait,
        metered=background or bool(settings.limits),
        # A call with one attempt is meant to fail fast, unless MAX_QUEUE_WAIT says how long it may queue.
        gated=settings.pacing and attempts > 1,
        paced=settings.pacing and (attempts > 1 or settings.max_queue_wait != "auto"),
        throttle_backoff=_throttle_backoff(settings, client, operation, attempts),
    )


def _throttle_backoff(
    settings: Settings, client: ClientConfig, operation: Operation, attempts: float
) -> ThrottleBackoff:
    curve = ("base_delay", "max_delay", "jitter", "wait")
    if not settings.pacing or any(getattr(settings, name) != getattr(_DEFAULTS, name) for name in curve):
        return ThrottleBackoff.AS_SET
    if operation.shape is Shape.OTHER:
        return ThrottleBackoff.AS_SET if client.legacy else ThrottleBackoff.SLOW
    # Limited attempts would be spent too soon, and background work is in no hurry.
    hurried = attempts == math.inf and settings.profile != "background"
    return ThrottleBackoff.QUICK if hurried else ThrottleBackoff.AS_SET


def _stock(client: ClientConfig) -> Stock:
    """Legacy mode doubles from 50 ms for 10 attempts. Standard mode makes 4, and starts a throttle's wait at 1 s."""
    attempts = client.attempts or (10 if client.legacy else 4)
    retries = range(min(attempts - 1, 12))  # beyond these, legacy mode's sum would be hours
    short = sum(0.05 * 2**n for n in retries)
    return Stock(attempts, short if client.legacy else sum(min(2**n, STOCK_LONGEST_WAIT) for n in retries), short)

"""How long to wait before the next attempt, and when to stop. botocore owns the loop; tenacity does the sums."""

import enum
import math
import random
from collections import Counter
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from dynamo_retry.policy.classification import IN_PROGRESS, Failure, Kind
from dynamo_retry.settings import Settings

if TYPE_CHECKING:
    from tenacity import RetryCallState


class Stop(str, enum.Enum):
    """Why a call ended without success."""

    PERMANENT = "permanent"
    DEADLINE = "deadline"
    ATTEMPTS = "max_attempts"
    QUEUE = "max_queue_wait"
    UNSAFE = "unsafe_write"
    TOKEN = "token_expiry"
    OUTAGE = "outage"


class _Curve(NamedTuple):
    base: float  # times BASE_DELAY
    cap: float  # times MAX_DELAY
    free_retries: int = 0


_CURVES = {
    Kind.THROTTLE: _Curve(1, 1),
    Kind.CONFLICT: _Curve(1, 0.045),
    Kind.TRANSIENT: _Curve(0.2, 0.2, free_retries=1),
    Kind.UNREACHABLE: _Curve(0.2, 0.2, free_retries=1),
    Kind.LIMIT: _Curve(10, 1),
    Kind.DOUBTFUL: _Curve(2, 1),
}
_FEW_ATTEMPTS = 3
_LONGEST_DOUBTFUL_WAIT = 0.4  # two of them fit in a second
_UNPROVEN_ENDPOINT_ATTEMPTS = 4
_RECOVERY_SECONDS = 5.0  # a retry this long after the first attempt makes DynamoDB settle a stuck transaction
_STOCK_LONGEST_WAIT = 20.0
_UNCHECKED_ATTEMPTS = 10  # after these, no wait is zero: the loop would spin, and under a frozen clock never end
_MOST_RETRY_AFTER = 5.0  # beyond our own wait, as in botocore


class AttemptLimit(NamedTuple):
    """If it is the client's own, it has the longest that stock botocore waits under it."""

    attempts: float = math.inf
    throttle_seconds: float = 0.0
    transient_seconds: float = 0.0


def inherited_limit(attempts: int, legacy: bool) -> AttemptLimit:
    retries = range(min(attempts - 1, 12))
    short = sum(0.05 * 2**n for n in retries)
    return AttemptLimit(attempts, short if legacy else sum(min(2**n, _STOCK_LONGEST_WAIT) for n in retries), short)


class Backoff:
    """The waits of one call, or of one batch since it last made progress."""

    def __init__(self, settings: Settings, limit: AttemptLimit) -> None:
        self._settings, self._limit = settings, limit
        self._failures: Counter[Kind] = Counter()
        self._last_wait = 0.0
        self._squeezed = False

    def after(self, failure: Failure, elapsed: float, left: float, *, proven: bool, counts: bool) -> float | Stop:
        """The wait before the next attempt, which must start within `left` seconds.

        `proven` says that the endpoint has answered before. A batch's round that made progress does not count.
        """
        import tenacity  # a process that never retries never pays for the import

        self._failures[failure.kind] += counts
        attempts = self._failures.total()
        state = tenacity.RetryCallState(None, None, (), {})  # type: ignore[arg-type]
        if failure.error:
            state.set_exception((type(failure.error), failure.error, None))
        state.start_time, state.outcome_timestamp, state.upcoming_sleep = 0.0, elapsed, self._last_wait
        state.attempt_number = max(1, self._failures[failure.kind])
        if attempts >= self._limit.attempts or state.attempt_number >= _most_attempts(failure, proven):
            return Stop.ATTEMPTS

        if self._settings.wait:
            state.attempt_number = max(1, attempts)
            wait = max(0.0, float(self._settings.wait(state)))
        else:
            wait = self._jittered(failure.kind, state, left)
        self._last_wait = wait
        wait = max(wait, min(failure.retry_after, wait + _MOST_RETRY_AFTER), 0.001 * (attempts - _UNCHECKED_ATTEMPTS))
        if counts and (owed := self._least_span(failure, attempts) - elapsed) > 0:
            wait = max(wait, min(owed + wait, left * 0.95))
        state.upcoming_sleep = wait
        return Stop.DEADLINE if tenacity.stop_before_delay(elapsed + left)(state) else wait

    def _jittered(self, kind: Kind, state: "RetryCallState", left: float) -> float:
        settings, curve = self._settings, _CURVES[kind]
        state.attempt_number -= curve.free_retries
        if state.attempt_number < 1:
            return 0.0
        cap = settings.max_delay * curve.cap
        if kind is Kind.DOUBTFUL:
            cap = min(cap, _LONGEST_DOUBTFUL_WAIT)
        wait = _strategy(settings.jitter, settings.base_delay * curve.base, cap)(state)
        if wait >= left > 0 and settings.jitter != "none" and not self._squeezed:
            # One unlucky draw should not forfeit the seconds that are left.
            self._squeezed = True
            return left * random.uniform(0.8, 0.95)
        return wait

    def _least_span(self, failure: Failure, attempts: int) -> float:
        """How long after the start the next attempt should come, so that a few attempts are not spent too soon."""
        spare = self._limit.attempts - attempts - 1
        if failure.code == IN_PROGRESS:
            span = _RECOVERY_SECONDS
        elif failure.kind is Kind.THROTTLE:
            span = self._limit.throttle_seconds
        elif failure.kind in (Kind.TRANSIENT, Kind.UNREACHABLE) and attempts > 1:
            span = self._limit.transient_seconds
        else:
            return 0.0
        return float(max(span * 0.25**spare, span - _STOCK_LONGEST_WAIT * spare))


def _most_attempts(failure: Failure, endpoint_proven: bool) -> float:
    if failure.kind is Kind.DOUBTFUL or failure.fixed_quota:
        return _FEW_ATTEMPTS
    if failure.kind is Kind.UNREACHABLE and not endpoint_proven:
        return _UNPROVEN_ENDPOINT_ATTEMPTS
    return math.inf


def _strategy(jitter: str, base: float, cap: float) -> "Callable[[RetryCallState], float]":
    import tenacity

    if jitter == "full":
        return tenacity.wait_random_exponential(base, cap)
    if jitter == "equal":
        return tenacity.wait_exponential(base / 2, cap / 2) + tenacity.wait_random_exponential(base / 2, cap / 2)
    if jitter == "decorrelated":
        return lambda state: min(cap, tenacity.wait_random(base, 3 * max(base, state.upcoming_sleep))(state))
    return tenacity.wait_exponential(base, cap)

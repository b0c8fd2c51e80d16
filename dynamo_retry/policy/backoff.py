"""How long to wait before the next attempt, and when to stop. tenacity draws the waits."""

import enum
import math
import random
from collections import Counter
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from botocore.exceptions import ClientError

from dynamo_retry.policy.classification import IN_PROGRESS, Failure, Kind
from dynamo_retry.policy.rules import STOCK_LONGEST_WAIT, Rules, ThrottleBackoff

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
    """How one kind of failure scales the backoff settings."""

    base: float  # times BASE_DELAY
    cap: float  # times MAX_DELAY
    free_retries: int = 0


_CURVES = {
    Kind.CONFLICT: _Curve(1, 0.045),  # a transaction holds its items for milliseconds
    Kind.TRANSIENT: _Curve(0.2, 0.2, free_retries=1),
    Kind.UNREACHABLE: _Curve(0.2, 0.2, free_retries=1),
    Kind.LIMIT: _Curve(10, 1),
    Kind.DOUBTFUL: _Curve(2, 1),
}
_THROTTLE_CURVES = {
    ThrottleBackoff.AS_SET: _Curve(1, 1),
    # A refused request is not billed, and a caller who sleeps for seconds leaves the capacity to whoever does not.
    ThrottleBackoff.QUICK: _Curve(1, 0.1),
    ThrottleBackoff.SLOW: _Curve(20, 1),
}
# A batch that was mostly accepted met spare capacity, and stock's batch_writer would not wait at all.
_LEAST_BATCH_SCALE = 1 / 32
_FEW_ATTEMPTS = 3
_LONGEST_DOUBTFUL_WAIT = 0.4  # two of them fit in a second
_UNPROVEN_ENDPOINT_ATTEMPTS = 4
_RECOVERY_SECONDS = 5.0  # a retry this long after the first attempt makes DynamoDB settle a stuck transaction
_UNCHECKED_ATTEMPTS = 10  # after these, no wait is zero: the loop would spin, and under a frozen clock never end
_MOST_RETRY_AFTER = 5.0  # beyond our own wait, as in botocore


class Turn(NamedTuple):
    """Where a throttled call stands among the others."""

    due: float = math.inf  # seconds until it would be served, if they went in order
    gives_way: bool = False  # it is a batch or a scan, and live calls are being refused


class Circumstances(NamedTuple):
    """What the next wait depends on, besides the failure."""

    elapsed: float  # since the call began, or its batch last made progress
    left: float  # until the latest start of another attempt
    undone: float  # the share of a batch that is left; 1 for any other call
    counts: bool  # false for a batch's round that made progress
    reachable: bool  # the endpoint is AWS's own, or has answered before
    turn: Turn


class Backoff:
    """The waits of one call, or of one batch since it last made progress."""

    def __init__(self, rules: Rules) -> None:
        self._rules = rules
        self._failures: Counter[Kind] = Counter()
        self._last_wait = 0.0
        self._shortened = False

    def after(self, failure: Failure, context: Circumstances) -> float | Stop:
        """The wait before the next attempt, or why there will be none."""
        self._failures[failure.kind] += context.counts
        attempts, of_its_kind = self._failures.total(), max(1, self._failures[failure.kind])
        if attempts >= self._rules.max_attempts or of_its_kind >= self._most_attempts(failure, context.reachable):
            return Stop.ATTEMPTS
        if own_wait := self._rules.settings.wait:
            wait = max(0.0, float(own_wait(self._tenacity_state(failure, max(1, attempts), context.elapsed))))
        else:
            wait = self._jittered(failure, of_its_kind, context)
        self._last_wait = wait
        wait = max(wait, min(failure.retry_after, wait + _MOST_RETRY_AFTER), 0.001 * (attempts - _UNCHECKED_ATTEMPTS))
        if context.counts and (owed := self._least_span(failure, attempts) - context.elapsed) > 0:
            wait = max(wait, min(owed + wait, context.left * 0.95))
        return wait if wait < context.left else Stop.DEADLINE

    def _tenacity_state(self, failure: Failure, attempt: int, elapsed: float) -> "RetryCallState":
        import tenacity  # a process that never retries never pays for the import

        # A batch's remainder arrives in a success, but a wait may expect an exception to look at.
        error = failure.error or ClientError({"Error": {"Code": failure.code}, "ResponseMetadata": {}}, "")
        state = tenacity.RetryCallState(None, None, (), {})  # type: ignore[arg-type]
        state.set_exception((type(error), error, None))
        vars(state).update(
            attempt_number=attempt, start_time=0.0, outcome_timestamp=elapsed, upcoming_sleep=self._last_wait
        )
        return state

    def _jittered(self, failure: Failure, attempt: int, context: Circumstances) -> float:
        settings, style = self._rules.settings, self._rules.throttle_backoff
        curve = _THROTTLE_CURVES[style] if failure.kind is Kind.THROTTLE else _CURVES[failure.kind]
        quick = curve is _THROTTLE_CURVES[ThrottleBackoff.QUICK]
        if attempt <= curve.free_retries:
            return 0.0
        cap = settings.max_delay * curve.cap
        if failure.kind is Kind.DOUBTFUL:
            cap = min(cap, _LONGEST_DOUBTFUL_WAIT)
        base = settings.base_delay * curve.base * (max(context.undone**2, _LEAST_BATCH_SCALE) if quick else 1)
        strategy = _strategy(settings.jitter, base, cap)
        wait = strategy(self._tenacity_state(failure, attempt - curve.free_retries, context.elapsed))
        if quick:
            wait = random.uniform(cap / 2, cap) if context.turn.gives_way else min(wait, context.turn.due)
        if wait >= context.left > 0 and settings.jitter != "none" and not self._shortened:
            # One unlucky draw should not forfeit the seconds that are left.
            self._shortened = True
            return context.left * random.uniform(0.8, 0.95)
        return wait

    def _least_span(self, failure: Failure, attempts: int) -> float:
        """How long after the start the next attempt should come, so that a few attempts are not spent too soon."""
        rules = self._rules
        if failure.code == IN_PROGRESS:
            span = _RECOVERY_SECONDS
        elif rules.inherits_attempts and failure.kind is Kind.THROTTLE:
            span = rules.stock.throttle_seconds
        elif rules.inherits_attempts and failure.kind in (Kind.TRANSIENT, Kind.UNREACHABLE) and attempts > 1:
            span = rules.stock.transient_seconds
        else:
            return 0.0
        # The last attempt comes at the end of the span, the one before at a quarter of it, and so on.
        spare = rules.max_attempts - attempts - 1
        return float(max(span * 0.25**spare, span - STOCK_LONGEST_WAIT * spare))

    def _most_attempts(self, failure: Failure, reachable: bool) -> float:
        if failure.kind is Kind.DOUBTFUL or failure.fixed_quota:
            return _FEW_ATTEMPTS
        # The port may be wrong, or the server still starting. Legacy mode waits for it, and programs rely on that.
        if failure.kind is Kind.UNREACHABLE and not (reachable or self._rules.client.legacy):
            return max(_UNPROVEN_ENDPOINT_ATTEMPTS, self._rules.stock.attempts)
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

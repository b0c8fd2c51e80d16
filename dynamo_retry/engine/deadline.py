"""All of one call's time limits."""

import math

from dynamo_retry.flow.messages import TimeLeft
from dynamo_retry.policy.rules import Rules

_TOKEN_SECONDS = 9 * 60  # of the ten minutes for which DynamoDB honours one
_LEAST_REPLY_TIME, _AMPLE_REPLY_TIME = 0.05, 0.25
_SLOW_ATTEMPT = 0.5  # seconds


class Deadline:
    """A deadline that the user set is a time on the clock. The default one is an allowance that only we use up.

    So time that the process lost (a freeze, a blocked event loop, slow credentials) never fails a call by default.
    """

    _spent = 0.0
    _slow_attempts = 0
    _token_end = math.inf

    def __init__(self, rules: Rules, block_end: float, now: float) -> None:
        self._rules, self._block_end = rules, block_end
        self.started = self.restarted = now
        self.cutoff = min(block_end, now + rules.deadline) if rules.hard else block_end

    def restart(self, now: float) -> None:
        """A batch has made progress. Nothing restarts a `deadline()` block."""
        self.restarted, self._spent, self._slow_attempts = now, 0.0, 0
        if self._rules.hard:
            self.cutoff = min(self._block_end, now + self._rules.deadline)

    def renew_allowance(self) -> None:
        """The throttled calls that it waits among are being served."""
        self._spent = 0.0

    def count_wait(self, seconds: float) -> None:
        self._spent += seconds

    def count_attempt(self, seconds: float) -> None:
        """However long they take, a call gets as many slow attempts as stock botocore would give it."""
        self._slow_attempts += seconds >= _SLOW_ATTEMPT
        if seconds < _SLOW_ATTEMPT or self._slow_attempts >= self._rules.stock.attempts:
            self._spent += seconds

    def hold_to_token(self, first_sent_at: float | None) -> None:
        """A write in doubt must end while DynamoDB still knows its token. None lifts that."""
        self._token_end = math.inf if first_sent_at is None else min(self._token_end, first_sent_at + _TOKEN_SECONDS)

    def latest_start(self, reply_time: float, *, cautious: bool, troubled: bool) -> float:
        """After this an attempt would not hear its reply, so a write's outcome would be unknown and an error hidden.

        `reply_time` is what replies have been taking. `cautious` is for a write whose fate is still clear, and
        `troubled` for a call that has, or may get, a better error to show than a timeout.
        """
        if self.cutoff == math.inf or not (cautious or troubled):
            return min(self.cutoff, self._token_end)
        budget = self.cutoff - self.restarted
        reserves = [_LEAST_REPLY_TIME, reply_time]
        if troubled:
            reserves.append(min(_AMPLE_REPLY_TIME, budget / 10))
        if cautious:
            reserves.append(min(2 * reply_time, budget / 2))
        # A DEADLINE that is too short for the service would otherwise let no call start at all.
        return min(self.cutoff - min(max(reserves), self._rules.deadline / 2), self._token_end)

    def left(self, latest_start: float, now: float) -> TimeLeft:
        soft = math.inf if self._rules.hard else self._rules.deadline - self._spent - _LEAST_REPLY_TIME
        return TimeLeft(latest_start - now, soft)

    def ends_with_token(self, now: float) -> bool:
        return self._token_end < min(self.cutoff, now + self.left(math.inf, now).soft)

    def token_has_expired(self, now: float) -> bool:
        return now > self._token_end

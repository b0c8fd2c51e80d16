"""Carries one call forward, from one of botocore's events to the next."""

import inspect
import math
from typing import Any

from dynamo_retry import clock
from dynamo_retry.engine import shortcut
from dynamo_retry.engine.call import Call, State, begin
from dynamo_retry.engine.ending import FINISHED, Ending
from dynamo_retry.engine.life import Life, life
from dynamo_retry.engine.steps import Attempt, Outcome
from dynamo_retry.flow.door import Destination
from dynamo_retry.flow.messages import Describe, Standing, Wait
from dynamo_retry.hooks import internals, wire
from dynamo_retry.hooks.wire import Wire
from dynamo_retry.policy.classification import Failure
from dynamo_retry.policy.request import Request
from dynamo_retry.policy.rules import Rules

_SHORTEST_TTL = 2.0  # botocore rounds down twice to whole seconds, so a shorter one could be in the past
_FIRST_ATTEMPT = Standing()


class Driver:
    """Between events a call stands at an attempt, which `wire` follows, or has its `ending`."""

    wire: Wire
    ending: Ending | None = None
    call: Call  # once its life has begun
    life: Life | None = None  # None while it is on the shortcut

    def __init__(self, request_dict: dict[str, Any], model: Any) -> None:
        self._request_dict, self.context, self.model = request_dict, request_dict["context"], model

    def start(
        self, request: Request, rules: Rules, destination: Destination, state: State, block_end: float
    ) -> Wait | Describe | None:
        """Returns what has to be done before the first attempt, as `advance()` does."""
        now = clock.now()
        self._origin = request, rules, destination, state, block_end, now
        if rules.max_attempts < math.inf:
            self.context.setdefault("retries", {})["max"] = int(rules.max_attempts)
        permit = state.flow.enter(destination, request, rules, _FIRST_ATTEMPT, now)
        if attempt := shortcut.plain_attempt(request, rules, permit, block_end, now):
            self._send(attempt, False)
            return None
        self.call = begin(*self._origin)
        self.life = life(self.call)
        if self.call.as_transaction:
            headers, name = self._request_dict["headers"], self.call.progress.request.operation.name
            headers["X-Amz-Target"] = headers["X-Amz-Target"].replace(self.model.name, name)
        return self.advance(None)

    def ends_on_shortcut(self, reply: dict[str, Any]) -> bool:
        """For a sound success."""
        sent = self.wire
        if (
            self.life
            or sent.copied
            or not shortcut.settles(sent.attempt, reply, len(sent.body), sent.sent_at, clock.now())
        ):
            return False
        self.ending = FINISHED
        return True

    def advance(self, answer: object) -> Wait | Describe | None:
        """Returns what has to be done before it can go further. None means that botocore can carry on."""
        try:
            step = self._take_over().send(answer)
        except StopIteration as end:
            self.ending = end.value
            return None
        if not isinstance(step, Attempt):
            return step
        self._send(step, self.call.as_transaction)
        return None

    def _take_over(self) -> Life:
        """Its life, begun at the last attempt if it has none that is running.

        It may have left the shortcut, or been sent again by another handler after we stopped. Or an exception has
        ended its life, from a signal handler or the user's own `wait`, and it still needs an ending.
        """
        if self.life is None:
            self.call = begin(*self._origin)
        if self.life is None or inspect.getgeneratorstate(self.life) == inspect.GEN_CLOSED:
            self.ending, self.life = None, life(self.call, self.wire.attempt)
            next(self.life)
        return self.life

    def outcome(self, failure: Failure | None, parsed: dict[str, Any]) -> Outcome:
        """Of the attempt that botocore has just made."""
        sent, body = self.wire, as_bytes(self._request_dict["body"])
        return Outcome(failure, parsed, len(sent.body), clock.now() - sent.sent_at, body, sent.copied, sent.copy_won)

    def count_if_healthy(self) -> bool:
        if self.life and self.call.progress.troubled:
            return False
        request, _, _, state, _, _ = self._origin
        state.stream.tally.healthy(request.row)
        return True

    def close(self) -> None:
        """If it is waiting, it gives up its place."""
        if self.life:
            self.life.close()

    def _send(self, attempt: Attempt, as_transaction: bool) -> None:
        self.wire = sent = Wire(attempt, as_transaction)
        wire.current.set(sent)
        self._request_dict["body"] = attempt.body
        if attempt.cutoff < math.inf or attempt.rules.shortens_timeout:
            # Our sockets keep to it by themselves. This is for the `amz-sdk-request` header, and other HTTP layers.
            self.context["read_timeout"] = seconds = sent.timeout()
            if seconds < _SHORTEST_TTL:
                internals.omit_ttl(self.context)


def as_bytes(body: bytes | bytearray | str) -> bytes:
    """A handler may leave any of these."""
    return body.encode() if isinstance(body, str) else bytes(body)

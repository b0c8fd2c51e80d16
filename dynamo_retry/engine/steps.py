"""What a call's life asks of the hooks, and what they answer. All of it is frozen."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from dynamo_retry.flow.permit import Permit
from dynamo_retry.policy.backoff import Stop
from dynamo_retry.policy.classification import Failure
from dynamo_retry.policy.extras import Extras
from dynamo_retry.policy.request import Request
from dynamo_retry.policy.rules import Rules


class Attempt(NamedTuple):
    """Send this. Times are by `dynamo_retry.clock`, and `math.inf` where there is no limit."""

    request: Request
    rules: Rules
    permit: Permit  # says when a silent read gets a second copy
    planned_at: float
    cutoff: float  # when to stop waiting for its reply
    latest_start: float  # if it is held up past this, it is not sent
    extras: Extras
    body: bytes  # the request's, with the extras


class Outcome(NamedTuple):
    """What came of an attempt."""

    failure: Failure | None
    reply: Mapping[str, Any]  # parsed; empty after a failure
    size: int  # of the reply, in bytes
    seconds: float  # since it left this process, or if it never did, since it was planned
    body: bytes  # as sent, which another handler may have changed
    copied: bool = False  # a second copy was sent
    copy_won: bool = False


class Halt(NamedTuple):
    """In place of an outcome: the attempt was not sent, or botocore has left its loop, and there will be no other."""

    stop: Stop
    failure: Failure | None = None

"""The way past `life()` for a call that nothing holds up and that succeeds at once, which is nearly every call.

Going through the generator would cost such a call about 5% more CPU. Nothing is decided here: at the first sign of
anything else, `life()` takes the call over where it stands.
"""

import math
from collections.abc import Mapping
from typing import Any

from dynamo_retry.engine.deadline import Deadline
from dynamo_retry.engine.steps import Attempt
from dynamo_retry.flow.permit import Permit
from dynamo_retry.policy import batches, extras
from dynamo_retry.policy.request import Request
from dynamo_retry.policy.rules import Rules


def plain_attempt(request: Request, rules: Rules, permit: Permit, block_end: float, now: float) -> Attempt | None:
    """The request as it is, if it need not wait or change."""
    if not permit.is_free or rules.may_transact:
        return None
    cutoff = latest = math.inf
    if rules.hard or block_end < math.inf:
        deadline = Deadline(rules, block_end, now)
        cutoff = deadline.cutoff
        latest = deadline.latest_start(permit.reply_time(now), cautious=not request.reads, troubled=False)
    return Attempt(request, rules, permit, now, cutoff, latest, extras.NONE, request.body) if now < latest else None


def settles(attempt: Attempt, reply: Mapping[str, Any], size: int, sent_at: float, now: float) -> bool:
    """Whether this sound success is the end of the call, with nothing to record. If so, the permit has been settled."""
    request = attempt.request
    if request.operation.entries and batches.may_be_unfinished(request, reply):
        return False
    return attempt.permit.settle_quietly(reply, size, now - sent_at, now)

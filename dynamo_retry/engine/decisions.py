"""After each attempt: the waits before the next one, or None if the call is over."""

import json
import math
from collections.abc import Mapping
from typing import Any

from dynamo_retry import clock
from dynamo_retry.engine import feedback
from dynamo_retry.engine.call import Call
from dynamo_retry.engine.turns import Waits, take_turn
from dynamo_retry.policy import batches
from dynamo_retry.policy.backoff import Backoff, Stop
from dynamo_retry.policy.classification import Failure, Kind, classify_exception
from dynamo_retry.policy.writes import Safety
from dynamo_retry.telemetry.records import RetryRecord

_TOKEN_SECONDS = 9 * 60  # of the ten minutes for which DynamoDB honours one


def after_success(call: Call, reply: Mapping[str, Any], size: int) -> Waits | None:
    now, pacers = clock.now(), call.endpoint.pacers
    feedback.answered(call, now)
    if call.target[0] not in pacers.blame.key_names and ("Key" in call.request or call.operation.endswith("Table")):
        with call.state.lock:
            pacers.blame.learn_key_names(call.request, reply)
    if call.operation in batches.OPERATIONS and (call.batch or batches.may_be_unfinished(call.operation, reply)):
        return _after_round(call, reply, size, now)
    if call.paid or (pacers.by_scope and pacers.may_cover(call.request)):
        feedback.account(call, call.demand(), (), (), None, reply, now)
    if call.history:
        call.history.attempted(None, _request_id(reply))
        call.failure = call.doubt = call.stop = None
    return None


def after_failure(call: Call, failure: Failure) -> Waits | None:
    now = clock.now()
    feedback.failed(call, failure, now)
    if failure.kind is Kind.PERMANENT and not (call.history or failure.ambiguous):
        return None
    call.troubled().attempted(failure, failure.request_id)
    if failure.ambiguous and not call.reads:
        if failure.code == "ReadTimeoutError" and call.settings.deadline == "auto" and call.troubled().sent < 4:
            call.restart_deadline(call.progressed_at + now - call.sent_at)  # stock botocore would try again too
        if call.safety is Safety.TOKEN and not call.doubt:
            call.token_end = call.sent_at + _TOKEN_SECONDS
            call.end = min(call.end, call.token_end)
        call.doubt = failure
        call.ambiguous = (*call.ambiguous, failure)
    elif call.doubt and call.safety is Safety.TOKEN and all(map(failure.disproves, call.ambiguous)):
        call.doubt = None  # had the doubtful attempt committed, this one would have been answered with success
        call.token_end = math.inf
        call.restart_deadline(call.progressed_at)
    return _retry(call, failure, now)


def abandon(call: Call, error: Exception) -> None:
    """botocore has left its loop, so there can be no other attempt."""
    failure = classify_exception(error)
    call.failure, call.stop = failure, Stop.PERMANENT
    if failure.ambiguous:
        call.troubled().attempted(failure, None)
        call.doubt = None if call.reads else failure


def may_resend(call: Call) -> bool:
    """After an ambiguous attempt."""
    mode = call.settings.unsafe_writes
    if mode == "strict":
        return call.safety is Safety.TOKEN
    return mode == "resend" or call.safety is not Safety.UNSAFE


def _after_round(call: Call, reply: Mapping[str, Any], size: int, now: float) -> Waits | None:
    sent = call.demand()
    batch = call.batch or batches.start(call.operation, call.body, call.reads)
    outcome = batch.absorb(reply, size)
    failure = outcome.failure and outcome.failure._replace(request_id=_request_id(reply))
    feedback.account(call, sent, call.demand(batch.request), call.demand(outcome.throttled), failure, reply, now)
    if not call.settings.complete_batches or not (call.batch or batch.left):
        if call.history:
            call.history.attempted(None, _request_id(reply))
        call.failure, call.doubt = None, call.doubt if batch.left else None
        return None
    call.batch, call.failure = batch, failure
    call.troubled().attempted(failure, _request_id(reply))
    if not batch.left:
        call.doubt = None
        return None
    if call.asked_capacity:
        batch.request["ReturnConsumedCapacity"] = json.loads(call.body)["ReturnConsumedCapacity"]
    call.request, call.body = batch.request, batch.body()
    if outcome.progressed:
        call.backoff = None
        call.restart_deadline(now)
    return _retry(call, failure, now, progressed=outcome.progressed) if failure else take_turn(call)


def _retry(call: Call, failure: Failure, now: float, *, progressed: bool = False) -> Waits | None:
    call.failure, call.stop = failure, None  # endpoint discovery may retry a call that we had stopped
    verdict: Stop | float | None = _reason_to_stop(call, failure, now)
    if verdict is None:
        if failure.kind is Kind.THROTTLE:
            call.allow_for_stock_backoff()
        call.backoff = call.backoff or Backoff(call.settings, call.attempt_limit)
        elapsed, left = now - call.progressed_at, call.latest_start(now) - now
        verdict = call.backoff.after(failure, elapsed, left, proven=call.endpoint.proven, counts=not progressed)
    if isinstance(verdict, Stop):
        call.stop = Stop.TOKEN if verdict is Stop.DEADLINE and call.end == call.token_end else verdict
        return None
    record = RetryRecord(
        call.operation,
        *call.target,
        attempt=call.troubled().sent,
        kind=failure.kind,
        code=failure.code,
        request_id=failure.request_id,
        reasons=failure.reasons,
        wait=verdict,
    )
    call.state.stream.emit(record, call.settings)
    return take_turn(call, verdict)


def _reason_to_stop(call: Call, failure: Failure, now: float) -> Stop | None:
    gate = call.endpoint.gate
    if failure.kind is Kind.PERMANENT:
        return Stop.PERMANENT
    if failure is call.doubt and not may_resend(call):
        return Stop.UNSAFE
    if gate.down and call.settings.pacing and now - gate.since >= call.budget:
        return Stop.OUTAGE
    return None


def _request_id(reply: Mapping[str, Any]) -> str | None:
    request_id: str | None = reply.get("ResponseMetadata", {}).get("RequestId")
    return request_id

"""How a troubled call ends: what the caller is told, and what is recorded."""

import enum
from typing import Any

from dynamo_retry import clock
from dynamo_retry.engine.call import Call
from dynamo_retry.engine.decisions import may_resend
from dynamo_retry.policy.backoff import Stop
from dynamo_retry.policy.batches import REMAINDERS, StatementBatch
from dynamo_retry.policy.classification import Kind
from dynamo_retry.policy.writes import Safety
from dynamo_retry.telemetry.records import CallRecord


class Ending(enum.Enum):
    RESULT = enum.auto()  # the last reply, or a batch's merged ones
    LAST_ERROR = enum.auto()
    AMBIGUOUS_ERROR = enum.auto()  # since a later throttle would say that nothing was written
    OUTCOME_UNKNOWN = enum.auto()
    BATCH_INCOMPLETE = enum.auto()
    NOT_SENT = enum.auto()


def choose(call: Call) -> Ending:
    failure, batch, settings = call.failure, call.batch, call.settings
    if call.stop is None:
        return Ending.RESULT
    if failure is None and batch is None:
        return Ending.NOT_SENT
    doubt = call.doubt if settings.unsafe_writes != "resend" else None
    has_replies = batch is not None and (batch.progressed or failure is None or failure.error is None)
    if has_replies and isinstance(batch, StatementBatch):
        return Ending.RESULT
    if call.operation in REMAINDERS and settings.complete_batches and (has_replies or call.doubt):
        # A caller who is given the remainder resends it, which `strict` forbids after an ambiguous attempt.
        if settings.complete_batches is True or (doubt and not may_resend(call)):
            return Ending.BATCH_INCOMPLETE
        if has_replies:
            return Ending.RESULT
    if not doubt:
        return Ending.LAST_ERROR
    if call.safety is Safety.REPEATABLE and may_resend(call):
        return Ending.LAST_ERROR if failure is doubt else Ending.AMBIGUOUS_ERROR
    return Ending.OUTCOME_UNKNOWN


def record(call: Call, ending: Ending) -> dict[str, Any]:
    """Emits the call's record, and returns its `DynamoRetry` metadata."""
    history = call.troubled()
    failure = call.doubt if ending is Ending.AMBIGUOUS_ERROR else call.failure
    kind = failure.kind if failure and call.stop else history.kind
    if kind is None and call.shed_by:
        kind = Kind.THROTTLE
    unknown = call.doubt is not None
    # Calling again makes a new token, so only a write that repeats harmlessly by itself may be retried when in doubt.
    harmless = not unknown or (call.safety is Safety.REPEATABLE and may_resend(call))
    if isinstance(call.batch, StatementBatch) and call.batch.progressed and not call.reads:
        harmless = False  # some of its statements have been applied
    result = CallRecord(
        call.operation,
        *call.target,
        attempts=history.sent,
        throttles=history.throttles,
        waited=history.waited,
        elapsed=clock.now() - call.started,
        kind=kind,
        code=failure.code if failure and call.stop else None,
        reasons=history.reasons,
        stopped=call.stop.value if call.stop else None,
        outcome_unknown=unknown,
    )
    call.state.stream.emit(result, call.settings)
    return {
        "Attempts": list(history.attempts),
        "Sent": history.sent,
        "Waited": round(result.waited, 6),
        "Elapsed": round(result.elapsed, 6),
        "Kind": kind and kind.value,
        "Reasons": [{"reason": each.reason, "resource": each.resource} for each in history.reasons],
        "Stopped": result.stopped,
        "OutcomeUnknown": unknown,
        "Retryable": call.stop not in (None, Stop.PERMANENT) and harmless and bool(not failure or failure.may_heal),
    }

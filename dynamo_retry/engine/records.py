"""What is told of a call: the records for telemetry, and the `DynamoRetry` metadata for its caller."""

from typing import Any

from dynamo_retry import clock
from dynamo_retry.engine.call import Call
from dynamo_retry.engine.ending import Ending, Form
from dynamo_retry.flow.messages import Receipt
from dynamo_retry.policy import advice
from dynamo_retry.policy.backoff import Stop
from dynamo_retry.policy.batches import StatementBatch
from dynamo_retry.policy.classification import Failure, Kind
from dynamo_retry.policy.reasons import throttle_advice
from dynamo_retry.telemetry.records import CallRecord, OutageRecord, RetryRecord


def of_retry(call: Call, failure: Failure, wait: float, now: float) -> None:
    asked = call.asked
    record = RetryRecord(
        asked.operation.name,
        asked.table,
        asked.index,
        attempt=call.progress.sent,
        kind=failure.kind,
        code=failure.code,
        request_id=failure.request_id,
        reasons=failure.reasons,
        wait=wait,
        elapsed=now - call.deadline.restarted,
    )
    call.stream.emit(record, call.rules.settings)


def of_receipt(call: Call, receipt: Receipt) -> None:
    for outage in receipt.outages:
        call.stream.emit(OutageRecord(*outage), call.rules.settings)
    if receipt.units:
        call.stream.tally.paced(call.asked.row, receipt.items, receipt.units)


def of_troubled_call(call: Call, ending: Ending) -> dict[str, Any]:
    """Emits the call's record, and returns its metadata."""
    asked, progress, stop = call.asked, call.progress, ending.stop
    failure = progress.ambiguous[-1] if ending.form is Form.AMBIGUOUS_ERROR else progress.failure
    record = CallRecord(
        asked.operation.name,
        asked.table,
        asked.index,
        attempts=progress.sent,
        throttles=progress.throttles,
        waited=progress.waited,
        elapsed=clock.now() - call.deadline.started,
        kind=failure.kind if failure and stop else progress.trouble,
        code=failure.code if failure and stop else None,
        reasons=progress.reasons,
        stopped=stop.value if stop else None,
        outcome_unknown=bool(progress.ambiguous),
        hedges=progress.copies,
        hedges_won=progress.copies_won,
        entries_finished=progress.entries_finished,
        limited=bool(ending.shed and ending.shed.limited),
    )
    call.stream.emit(record, call.rules.settings)
    return {
        "Attempts": list(progress.attempts),
        "Sent": record.attempts,
        "Hedges": record.hedges,
        "HedgesWon": record.hedges_won,
        "Waited": round(record.waited, 6),
        "Elapsed": round(record.elapsed, 6),
        "Kind": record.kind and record.kind.value,
        "Reasons": [{"reason": each.reason, "resource": each.resource} for each in record.reasons],
        "Stopped": record.stopped,
        "OutcomeUnknown": record.outcome_unknown,
        "Retryable": stop not in (None, Stop.PERMANENT) and _may_call_again(call) and (not failure or failure.may_heal),
        "Advice": _advice(call, record) if stop else None,
    }


def _may_call_again(call: Call) -> bool:
    progress = call.progress
    if isinstance(progress.batch, StatementBatch) and progress.batch.progressed and not call.asked.reads:
        return False  # some of its statements have been applied
    return not progress.ambiguous or call.rules.repeats_harmlessly(progress.request)


def _advice(call: Call, record: CallRecord) -> str | None:
    """Where it depends on the request, which `explain()` does not have."""
    if record.outcome_unknown:
        return advice.for_unknown_outcome(call.asked, call.rules.settings)
    if record.kind is Kind.THROTTLE:
        return throttle_advice(record.reasons, record.elapsed, len(call.progress.request.body))
    return None

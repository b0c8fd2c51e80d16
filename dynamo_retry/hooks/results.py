"""From a call's ending to what the caller gets: a response, or an exception in the caller's own types."""

import json
from collections.abc import Callable
from typing import Any

from botocore.exceptions import ClientError
from botocore.parsers import create_parser

from dynamo_retry.diagnosis import ATTRIBUTE, METADATA, UNKNOWN_ADVICE
from dynamo_retry.engine import ending
from dynamo_retry.engine.ending import Ending
from dynamo_retry.errors import BatchIncomplete, DeadlineExceeded, OutcomeUnknown
from dynamo_retry.hooks import internals
from dynamo_retry.hooks.exchange import Exchange
from dynamo_retry.policy.backoff import Stop
from dynamo_retry.policy.batches import REMAINDERS, ItemBatch, StatementBatch
from dynamo_retry.policy.classification import THROUGHPUT_EXCEEDED, Failure, Kind
from dynamo_retry.policy.names import printable
from dynamo_retry.policy.reasons import describe_throttle
from dynamo_retry.policy.transact import ACTIONS

_STOPS = {Stop.QUEUE: "it would have queued for longer than MAX_QUEUE_WAIT", Stop.DEADLINE: "too little time was left"}
_LOOK_FIRST = "Read the item, or describe the resource, to see whether it was, before you write again."


def deliver_batch(call: Exchange, response: Any, model: Any) -> None:
    """Turn the last reply, whatever it was, into the merged response."""
    http, parsed = response
    metadata = parsed["ResponseMetadata"] | {"HTTPStatusCode": 200, "RetryAttempts": call.troubled().sent - 1}
    parsed.clear()
    parsed.update(_merged(call, model), ResponseMetadata=metadata)
    http.status_code = 200


def conclude(call: Exchange, client: Any, parsed: dict[str, Any] | None = None) -> Exception | None:
    """Annotates `parsed`, the last reply if there was one. Returns the error to raise, if botocore's will not do."""
    how, call.concluded = ending.choose(call), True
    if how is Ending.RESULT and parsed is None and call.batch:
        how = Ending.BATCH_INCOMPLETE  # botocore is raising, and its error would hide the work that was done
    notes = ending.record(call, how)
    if how is Ending.RESULT:
        if parsed is not None:
            parsed.setdefault("ResponseMetadata", {})[METADATA] = notes
        return None
    error = _BUILDERS[how](call, client)
    if not isinstance(error, ClientError):
        setattr(error, ATTRIBUTE, notes)
        return error
    response, history = error.response, call.troubled()
    response["ResponseMetadata"].update({METADATA: notes, "RetryAttempts": max(0, history.sent - 1)})
    if call.stop is Stop.ATTEMPTS:
        response["ResponseMetadata"]["MaxAttemptsReached"] = True
    if notes["Kind"] == Kind.THROTTLE and how is not Ending.OUTCOME_UNKNOWN:
        description = describe_throttle(history.reasons, notes["Elapsed"])
        response["Error"]["Message"] = f"{response['Error'].get('Message') or ''} {description}".lstrip()
    if response is parsed:
        return None
    final: Exception = error
    final.args = ClientError(response, call.operation).args  # the text was fixed before the additions
    return final


def _error_of(failure: Failure | None) -> Exception:
    assert failure is not None
    assert failure.error is not None
    return failure.error


def _response(code: str, message: str, request_id: str | None = None) -> dict[str, Any]:
    """The status is 400, since loops that retry any 5xx must leave these alone."""
    metadata = {"HTTPStatusCode": 400, "HTTPHeaders": {}} | ({"RequestId": request_id} if request_id else {})
    return {"Error": {"Code": code, "Message": message}, "ResponseMetadata": metadata}


def _not_sent(call: Exchange, client: Any) -> Exception:
    pacer, why = call.shed_by, _STOPS[call.stop or Stop.DEADLINE]
    if pacer is None or pacer.cause is None:
        cause = printable(f"{why} under the limit on {pacer.scope}") if pacer else why
        return DeadlineExceeded(operation_name=call.operation, cause=cause)
    response = _response(
        pacer.cause.code, printable(f"The request was not sent: {pacer.scope} is throttled, and {why}.")
    )
    member = "throttlingReasons" if pacer.cause.code == "ThrottlingException" else "ThrottlingReasons"
    if pacer.cause.reasons:
        response[member] = [dict(vars(reason)) for reason in pacer.cause.reasons]
    error: Exception = client.exceptions.from_code(pacer.cause.code)(response, call.operation)
    return error


def _outcome_unknown(call: Exchange, client: Any) -> Exception:
    assert call.doubt is not None
    message = f"The write may or may not have been applied: an attempt ended in {printable(call.doubt.code)}."
    item = call.failure.response.get("Item") if call.failure else None
    if item is not None:
        item = _in_callers_types({"Item": item}, client, "GetItem")["Item"]
    advice = UNKNOWN_ADVICE if call.operation in ACTIONS and call.settings.unsafe_writes != "transact" else _LOOK_FIRST
    response = _response(OutcomeUnknown.__name__, f"{message} {advice}", call.doubt.request_id)
    error = OutcomeUnknown(response, call.operation, item)
    error.__cause__ = call.doubt.error
    return error


def _batch_incomplete(call: Exchange, client: Any) -> Exception:
    batch = call.batch = call.batch or ItemBatch(call.operation, call.body)
    failure = call.failure or Failure(Kind.THROTTLE, THROUGHPUT_EXCEEDED)
    code = failure.code if call.failure or call.shed_by else DeadlineExceeded.__name__
    model = client.meta.service_model.operation_model(call.operation)
    partial = _in_callers_types(_merged(call, model), client, call.operation)
    state = "may not have been" if call.doubt else "were not"
    member = REMAINDERS.get(call.operation)
    where = ".unprocessed has them" if member else ".partial has each statement's result"
    message = f"{batch.left} of the batch's {batch.total} entries {state} processed; the error's {where}."
    response = _response(code, message, failure.request_id)
    error = BatchIncomplete(response, call.operation, partial[member] if member else {}, partial)
    error.__cause__ = failure.error
    return error


def _merged(call: Exchange, model: Any) -> dict[str, Any]:
    assert call.batch is not None
    if isinstance(call.batch, StatementBatch) and call.doubt:
        call.batch.mark_unknown(f"The statement may or may not have been applied: {call.doubt.code}")
    response = call.batch.response()
    if member := REMAINDERS.get(call.operation):
        # Through botocore's parser, since what is left may never have been in a reply, and blobs are still base64.
        body = json.dumps({member: json.loads(call.batch.body())["RequestItems"]}).encode()
        reply = create_parser("json").parse({"body": body, "headers": {}, "status_code": 200}, model.output_shape)
        response[member] = reply[member]
    if call.asked_capacity:
        response.pop("ConsumedCapacity", None)
    return response


def _in_callers_types(parsed: dict[str, Any], client: Any, operation: str) -> dict[str, Any]:
    if convert := internals.handler_with_id(client, "dynamodb-attr-value-output"):  # the resource layer's
        convert(parsed=parsed, model=client.meta.service_model.operation_model(operation))
    return parsed


_BUILDERS: dict[Ending, Callable[[Exchange, Any], Exception]] = {
    Ending.LAST_ERROR: lambda call, _: _error_of(call.failure),
    Ending.AMBIGUOUS_ERROR: lambda call, _: _error_of(call.doubt),
    Ending.OUTCOME_UNKNOWN: _outcome_unknown,
    Ending.BATCH_INCOMPLETE: _batch_incomplete,
    Ending.NOT_SENT: _not_sent,
}

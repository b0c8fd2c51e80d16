"""From a call's ending to what the caller gets: a response, or an exception in the caller's own types."""

import json
from collections.abc import Callable
from typing import Any

from botocore.awsrequest import AWSResponse
from botocore.exceptions import ClientError
from botocore.parsers import create_parser

from dynamo_retry.diagnosis import ATTRIBUTE, METADATA
from dynamo_retry.engine import records
from dynamo_retry.engine.ending import FINISHED, Form
from dynamo_retry.errors import BatchIncomplete, DeadlineExceeded, OutcomeUnknown
from dynamo_retry.flow.messages import Shed
from dynamo_retry.hooks import internals
from dynamo_retry.hooks.driver import Driver
from dynamo_retry.policy import advice, extras
from dynamo_retry.policy.backoff import Stop
from dynamo_retry.policy.batches import ItemBatch, StatementBatch
from dynamo_retry.policy.classification import THROUGHPUT_EXCEEDED, Failure, Kind
from dynamo_retry.policy.names import printable
from dynamo_retry.policy.reasons import describe_throttle

_WHY_NOT_SENT = {
    Stop.QUEUE: "it would have queued for longer than MAX_QUEUE_WAIT",
    Stop.DEADLINE: "too little time was left",
    Stop.OUTAGE: "a lost reply would leave this write in doubt",
}


def rewrite(driver: Driver, response: Any) -> None:
    """Makes the last response, whatever it was, the one that the caller should see."""
    if response is None:
        return
    (http, parsed), progress = response, driver.call.progress
    if (driver.ending or FINISHED).form is Form.RESULT and (progress.batch or progress.confirmed is not None):
        metadata = parsed["ResponseMetadata"] | {"HTTPStatusCode": 200}
        result = _merged(driver) if progress.batch else progress.confirmed
        parsed.clear()
        parsed.update(result, ResponseMetadata=metadata)
        internals.set_status(http, 200)
    extras.remove_from(parsed, progress.request, progress.added)


def in_place_of_error(driver: Driver) -> Any:
    """A batch may have results to return though its last attempt got no reply. None otherwise."""
    if not (driver.call.progress.batch and driver.ending and driver.ending.form is Form.RESULT):
        return None
    response: Any = AWSResponse(driver.call.destination[0], 200, {}, None), {"ResponseMetadata": {"HTTPHeaders": {}}}
    rewrite(driver, response)
    return response


def conclude(driver: Driver, client: Any, parsed: dict[str, Any] | None = None) -> Exception | None:
    """Records the call, and annotates `parsed`, the last reply if there was one.

    Returns the error to raise, if botocore's will not do.
    """
    call, ending = driver.call, driver.ending or FINISHED
    notes = records.of_troubled_call(call, ending)
    annotations = {METADATA: notes, "RetryAttempts": max(0, call.progress.sent - 1)}
    if ending.form is Form.RESULT:
        if parsed is not None and (ending.stop or notes["Sent"] != 1 or notes["Waited"] or notes["Hedges"]):
            parsed.setdefault("ResponseMetadata", {}).update(annotations)
        return None
    error = _BUILDERS[ending.form](driver, client)
    if not isinstance(error, ClientError):
        vars(error)[ATTRIBUTE] = notes
        return error
    response = error.response
    response["ResponseMetadata"].update(annotations)
    if ending.stop is Stop.ATTEMPTS:
        response["ResponseMetadata"]["MaxAttemptsReached"] = True
    if notes["Kind"] == Kind.THROTTLE and ending.form is not Form.OUTCOME_UNKNOWN:
        description = describe_throttle(call.progress.reasons, notes["Elapsed"], len(call.progress.request.body))
        response["Error"]["Message"] = f"{response['Error'].get('Message') or ''} {description}".lstrip()
    if response is parsed:
        return None
    ClientError.__init__(error, response, driver.model.name)  # its text was fixed before the additions
    final: Exception = error
    return final


def _error_of(failure: Failure | None) -> Exception:
    assert failure is not None
    assert failure.error is not None
    return failure.error


def _response(code: str, message: str, request_id: str | None = None) -> dict[str, Any]:
    """The status is 400, since loops that retry any 5xx must leave these alone."""
    metadata: dict[str, Any] = {"HTTPStatusCode": 400, "HTTPHeaders": {}}
    if request_id:  # PynamoDB reads the header
        metadata.update(RequestId=request_id, HTTPHeaders={"x-amzn-requestid": request_id})
    return {"Error": {"Code": code, "Message": message}, "ResponseMetadata": metadata}


def _not_sent(driver: Driver, client: Any) -> Exception:
    shed = (driver.ending and driver.ending.shed) or Shed(Stop.DEADLINE)
    why, operation = _WHY_NOT_SENT[shed.stop], driver.model.name
    if shed.cause is None:
        if shed.place:
            why = f"{why} under the limit on {shed.place} in LIMITS" if shed.limited else f"{shed.place}, and {why}"
        return DeadlineExceeded(operation_name=operation, cause=printable(why))
    response = _response(shed.cause.code, printable(f"The request was not sent: {shed.place} is throttled, and {why}."))
    member = "throttlingReasons" if shed.cause.code == "ThrottlingException" else "ThrottlingReasons"
    if shed.cause.reasons:
        response[member] = [dict(vars(reason)) for reason in shed.cause.reasons]
    error: Exception = client.exceptions.from_code(shed.cause.code)(response, operation)
    return error


def _outcome_unknown(driver: Driver, client: Any) -> Exception:
    call, latest = driver.call, driver.call.progress.failure
    ambiguous = call.progress.ambiguous[-1]
    item = latest.response.get("Item") if latest else None
    if item is not None:
        item = _in_callers_types({"Item": item}, client, "GetItem")["Item"]
    message = (
        f"The write may or may not have been applied: an attempt ended in {printable(ambiguous.code)}. "
        + advice.for_unknown_outcome(call.asked, call.rules.settings)
    )
    request_id = ambiguous.request_id or (latest.request_id if latest else None)
    error = OutcomeUnknown(_response(OutcomeUnknown.__name__, message, request_id), driver.model.name, item)
    error.__cause__ = ambiguous.error
    return error


def _batch_incomplete(driver: Driver, client: Any) -> Exception:
    progress, shed = driver.call.progress, driver.ending and driver.ending.shed
    batch = progress.batch or ItemBatch(progress.request)
    failure = progress.failure or Failure(Kind.THROTTLE, THROUGHPUT_EXCEEDED)
    code = failure.code if progress.failure or (shed and shed.cause) else DeadlineExceeded.__name__
    partial = _in_callers_types(_merged(driver), client, driver.model.name)
    extras.remove_from(partial, progress.request, progress.added)
    state = "may not have been" if progress.ambiguous else "were not"
    member = progress.request.operation.remainder
    where = ".unprocessed has them" if member else ".partial has each statement's result"
    message = f"{batch.left} of the batch's {batch.total} entries {state} processed; the error's {where}."
    response = _response(code, message, failure.request_id)
    error = BatchIncomplete(response, driver.model.name, partial[member] if member else {}, partial)
    error.__cause__ = failure.error
    return error


def _merged(driver: Driver) -> dict[str, Any]:
    progress = driver.call.progress
    batch = progress.batch or ItemBatch(progress.request)
    if isinstance(batch, StatementBatch) and progress.ambiguous:
        return batch.response_in_doubt(f"The statement may or may not have been applied: {progress.ambiguous[-1].code}")
    response = batch.response()
    if member := progress.request.operation.remainder:
        # Through botocore's parser, since what is left may never have been in a reply, and blobs are still base64.
        body = json.dumps({member: batch.remainder().params["RequestItems"]}).encode()
        reply = {"body": body, "headers": {}, "status_code": 200}
        response[member] = create_parser("json").parse(reply, driver.model.output_shape)[member]
    return response


def _in_callers_types(parsed: dict[str, Any], client: Any, operation: str) -> dict[str, Any]:
    if convert := internals.handler_with_id(client, "dynamodb-attr-value-output"):  # the resource layer's
        convert(parsed=parsed, model=client.meta.service_model.operation_model(operation))
    return parsed


_BUILDERS: dict[Form, Callable[[Driver, Any], Exception]] = {
    Form.LAST_ERROR: lambda driver, _: _error_of(driver.call.progress.failure),
    Form.AMBIGUOUS_ERROR: lambda driver, _: _error_of(driver.call.progress.ambiguous[-1]),
    Form.OUTCOME_UNKNOWN: _outcome_unknown,
    Form.BATCH_INCOMPLETE: _batch_incomplete,
    Form.NOT_SENT: _not_sent,
}

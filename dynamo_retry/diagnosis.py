"""`explain()` and `is_retryable()`: what an error or a response says about its call."""

import traceback
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from botocore.exceptions import BotoCoreError, ClientError, NoCredentialsError, ParamValidationError

from dynamo_retry.errors import BatchIncomplete, DeadlineExceeded, OutcomeUnknown
from dynamo_retry.policy import operations
from dynamo_retry.policy.advice import READ_FIRST
from dynamo_retry.policy.classification import Failure, Kind, classify_exception, classify_reply
from dynamo_retry.policy.names import printable
from dynamo_retry.policy.reasons import ThrottlingReason, read_reasons, throttle_advice
from dynamo_retry.policy.writes import is_read

METADATA = "DynamoRetry"  # the key in ResponseMetadata
ATTRIBUTE = "dynamo_retry"  # the same data, on an exception that has no response

ADVICE = {
    Kind.CONFLICT: "Other writes contend for the same items. Make transactions smaller, or spread the contended item.",
    Kind.TRANSIENT: "DynamoDB or the network failed for a moment. If it goes on, see AWS Health and SystemErrors.",
    Kind.UNREACHABLE: "Check the endpoint URL, the region, DNS, and any proxy or VPC endpoint.",
    Kind.LIMIT: "Run fewer table operations or stream readers at once, or ask Service Quotas for more.",
    Kind.DOUBTFUL: "Check the credentials and this machine's clock, or the size of the item collection.",
    Kind.PERMANENT: "The same request will fail in the same way; the error's message says why.",
}
# Without the request, only these can be known to repeat without counting twice.
_NEVER_COUNT = (operations.PUT_ITEM, operations.DELETE_ITEM, operations.BATCH_WRITE_ITEM)


@dataclass(frozen=True)
class Diagnosis:
    """`kind` is the trouble that the call last met, or None. `attempts` is the number of requests that it sent."""

    kind: Kind | None
    retryable: bool
    outcome_unknown: bool
    reasons: tuple[ThrottlingReason, ...]
    attempts: int
    request_id: str | None
    advice: str
    code: str | None  # None for a success

    def __str__(self) -> str:
        trouble = f" ({self.kind})" if self.kind else ""
        request = f", request {self.request_id}" if self.request_id else ""
        attempts = f"{self.attempts} attempt{'s' * (self.attempts != 1)}"
        lines = [
            f"{self.code or 'Succeeded'}{trouble} after {attempts}{request}.",
            *map(str, self.reasons),
            self.advice,
        ]
        return "\n".join(printable(line) for line in lines if line)


def explain(error_or_response: BaseException | Mapping[str, Any]) -> Diagnosis:
    """Diagnose a response, a botocore error, or an exception that wraps one."""
    if isinstance(error_or_response, Mapping):
        if "Error" in error_or_response:
            return explain(ClientError(error_or_response, ""))
        metadata = error_or_response.get("ResponseMetadata", {})
        return _diagnose(None, metadata, metadata.get(METADATA, {}))
    if not isinstance(error_or_response, BaseException):
        raise TypeError(f"explain() takes an exception or a response, not {type(error_or_response).__name__}")

    errors = list(_botocore_errors(error_or_response))
    # PynamoDB's copy of an error drops the metadata, so look for the original.
    error = next(filter(_notes, errors), errors[-1] if errors else error_or_response)
    if isinstance(error, ClientError):
        failure, metadata = classify_reply(error, error.response), error.response.get("ResponseMetadata", {})
    else:
        failure, metadata = classify_exception(error), {}
    return _diagnose(failure, metadata, _notes(error) or _assumed_notes(error, failure))


def is_retryable(error: BaseException) -> bool:
    """Whether making the call again may succeed and can do no harm. For `tenacity.retry_if_exception`."""
    return explain(error).retryable


def _diagnose(failure: Failure | None, metadata: Mapping[str, Any], notes: Mapping[str, Any]) -> Diagnosis:
    kind = Kind(notes["Kind"]) if notes.get("Kind") else failure and failure.kind
    reasons = read_reasons({"ThrottlingReasons": notes.get("Reasons")}) or (failure.reasons if failure else ())
    if unknown := notes.get("OutcomeUnknown", False):
        advice = f"The write may or may not have been applied. {notes.get('Advice') or READ_FIRST}"
    elif kind is Kind.THROTTLE:
        advice = notes.get("Advice") or throttle_advice(reasons)
    elif failure and failure.code == "DeadlineExceeded":
        kind, advice = None, "Nothing was sent. Give the call more time."
    else:
        advice = ADVICE[kind] if kind else ""
    return Diagnosis(
        kind=kind,
        retryable=notes.get("Retryable", bool(failure and failure.may_heal)),
        outcome_unknown=unknown,
        reasons=reasons,
        attempts=notes.get("Sent", metadata.get("RetryAttempts", 0) + 1),
        request_id=metadata.get("RequestId"),
        advice=advice,
        code=failure and failure.code,
    )


def _notes(error: BaseException) -> dict[str, Any]:
    if isinstance(error, ClientError):
        return dict(error.response.get("ResponseMetadata", {}).get(METADATA, {}))
    return dict(getattr(error, ATTRIBUTE, {}))


def _assumed_notes(error: BaseException, failure: Failure) -> dict[str, Any]:
    """For an error that the plugin did not see."""
    if isinstance(error, (DeadlineExceeded, NoCredentialsError, ParamValidationError)):
        return {"Sent": 0, "Retryable": isinstance(error, DeadlineExceeded)}
    if failure.code == OutcomeUnknown.__name__:
        return {"OutcomeUnknown": True, "Retryable": False}
    if failure.ambiguous and (operation := _operation(error)) and not is_read(operation.name, {}):
        return {"OutcomeUnknown": True, "Retryable": failure.may_heal and operation in _NEVER_COUNT}
    return {}


def _operation(error: BaseException) -> operations.Operation | None:
    """A timeout or a reset does not say what call it ended, but the client's frame in its traceback does."""
    name: str | None = getattr(error, "operation_name", None)
    for frame, _ in traceback.walk_tb(None if name else error.__traceback__):
        if frame.f_globals.get("__name__") in ("botocore.client", "aiobotocore.client"):
            name = frame.f_locals.get("operation_name", name)
    return operations.named(name) if name else None


def _botocore_errors(error: BaseException | None) -> Iterator[BaseException]:
    seen = set()
    while isinstance(error, BaseException) and id(error) not in seen:
        seen.add(id(error))
        if isinstance(error, (ClientError, BotoCoreError)):
            yield error
        if isinstance(error, (OutcomeUnknown, BatchIncomplete)):
            return  # their causes look retryable
        cause = getattr(error, "cause", None)
        error = cause if isinstance(cause, BaseException) else error.__cause__

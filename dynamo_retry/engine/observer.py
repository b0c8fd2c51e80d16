"""ENABLED=observe: watches a call that stock botocore handles, and finds what the plugin would have changed."""

from collections.abc import Iterator, Mapping
from typing import Any

from dynamo_retry import clock
from dynamo_retry.policy import batches
from dynamo_retry.policy.backoff import Stop
from dynamo_retry.policy.classification import CONDITION_FAILED, Failure, Kind
from dynamo_retry.policy.reasons import distinct
from dynamo_retry.policy.request import Request
from dynamo_retry.policy.writes import Safety
from dynamo_retry.settings import Settings
from dynamo_retry.telemetry.records import CallRecord, Finding
from dynamo_retry.telemetry.stream import Stream

# A success that botocore sends again had a wrong checksum.
_DAMAGED = Failure(Kind.TRANSIENT, "ChecksumError", ambiguous=True)
_DENIALS = (CONDITION_FAILED, "DuplicateItemException", "ResourceInUseException")


class Observer:
    """One call. It changes nothing."""

    def __init__(self, request: Request, settings: Settings, stream: Stream) -> None:
        self._request, self._settings, self._stream, self._started = request, settings, stream, clock.now()
        self._attempts: list[Failure | None] = []
        self._unfinished: Failure | None = None  # why the last reply left part of a batch undone

    def note(self, failure: Failure | None, reply: Mapping[str, Any]) -> None:
        request = self._request
        self._attempts.append(failure)
        self._unfinished = None
        if not failure and batches.may_be_unfinished(request, reply):
            self._unfinished = batches.start(request).absorb(reply, 0).failure

    def end(self, succeeded: bool) -> None:
        request, attempts = self._request, self._attempts
        last = self._unfinished or (attempts[-1] if attempts else None)
        if len(attempts) <= 1 and (last is None or (last.kind is Kind.PERMANENT and not last.ambiguous)):
            return self._stream.tally.healthy(request.row)
        resent = [failure or _DAMAGED for failure in attempts[:-1]]
        failures = [*resent, last] if last else resent
        stop = None if succeeded else Stop.PERMANENT if last and last.kind is Kind.PERMANENT else Stop.ATTEMPTS
        record = CallRecord(
            request.operation.name,
            request.table,
            request.index,
            attempts=len(attempts),
            throttles=sum(failure.kind is Kind.THROTTLE for failure in failures),
            waited=0.0,
            elapsed=clock.now() - self._started,
            kind=failures[-1].kind,
            code=failures[-1].code if stop else None,
            reasons=distinct(reason for failure in failures for reason in failure.reasons),
            stopped=stop.value if stop else None,
            outcome_unknown=False,
            observed=True,
            findings=tuple(self._findings(resent, None if succeeded else last)),
        )
        return self._stream.emit(record, self._settings)

    def _findings(self, resent: list[Failure], error: Failure | None) -> Iterator[Finding]:
        request = self._request
        if not request.reads and any(failure.ambiguous for failure in resent):
            if request.safety is Safety.UNSAFE:
                yield Finding.DOUBLE_WRITE
            if error and error.code in _DENIALS:
                yield Finding.FALSE_CONDITION
        if self._unfinished:
            yield Finding.UNFINISHED_BATCH
        if error and (error.kind is Kind.CONFLICT or (error.cancelled and error.may_heal)):
            yield Finding.UNRETRIED_CONFLICT
        elif error and error.kind is Kind.THROTTLE:
            yield Finding.FAILED_ON_THROTTLE

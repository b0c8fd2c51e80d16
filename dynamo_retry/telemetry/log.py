"""The `dynamo_retry` logger: each retry at DEBUG, and warnings that cannot flood."""

import logging
import math
import threading
import traceback
from collections import deque
from collections.abc import Hashable

from dynamo_retry import clock
from dynamo_retry.bounded import Bounded
from dynamo_retry.policy.classification import Kind
from dynamo_retry.policy.names import printable
from dynamo_retry.policy.reasons import describe_throttle
from dynamo_retry.telemetry.records import CallRecord, OutageRecord, Record, RetryRecord
from dynamo_retry.telemetry.report import counted

logger = logging.getLogger("dynamo_retry")

_QUIET_SECONDS = 60.0  # between two warnings on one subject
_MOST_WARNINGS = 20  # in that time, on all subjects
_LONG_SECONDS = 10.0


class Log:
    """One registration's messages."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._quiet_until: Bounded[Hashable, float] = Bounded()
        self._recent = deque([-math.inf] * _MOST_WARNINGS, maxlen=_MOST_WARNINGS)

    def write(self, record: Record) -> None:
        if isinstance(record, OutageRecord):
            # The first is never crowded out by its own give-ups, but a thousand tables that fail together are rationed.
            rationed = not self._is_due("any outage", record.started, rationed=False)
            if self._is_due("outage", record.table, record.started, rationed=rationed):
                logger.warning("%s", _outage(record))
        elif isinstance(record, RetryRecord):
            if logger.isEnabledFor(logging.DEBUG):
                details = printable(" ".join([record.code, *(each.reason for each in record.reasons)]))
                text = "%s: attempt %d met %s (%s); retrying in %.3f s"
                logger.debug(text, _subject(record), record.attempt, details, record.kind, record.wait)
            if record.kind is Kind.THROTTLE and self._is_due("throttle", record.table, record.index, record.reasons):
                logger.warning("%s is being throttled. %s", _subject(record), describe_throttle(record.reasons))
            if record.elapsed + record.wait >= _LONG_SECONDS and self._is_due("long", record.table, record.operation):
                text = "%s has been retrying for %.0f s: attempt %d met %s"
                logger.warning(text, _subject(record), record.elapsed, record.attempt, printable(record.code))
        elif (
            record.gave_up
            and not record.observed
            and self._is_due("gave up", record.table, record.operation, record.stopped)
        ):
            logger.warning("%s", _giving_up(record))

    def not_transactable(self, operation: str, obstacle: str) -> None:
        if self._is_due("transact", quiet=math.inf):
            text = "%s with %s cannot be sent as a transaction; such writes are treated as under UNSAFE_WRITES=raise"
            logger.warning(text, operation, obstacle)

    def listener_failed(self, error: Exception) -> None:
        if self._is_due("listener", type(error).__name__):
            # Not exc_info: the chain reaches whatever the caller was handling, and its frames hold the request.
            trace = "".join(traceback.format_exception(error, chain=False)).rstrip()
            logger.warning("A subscriber or metrics exporter failed; the call goes on.\n%s", trace)

    def _is_due(self, *subject: Hashable, quiet: float = _QUIET_SECONDS, rationed: bool = True) -> bool:
        now = clock.now()
        with self._lock:
            if now < self._quiet_until.get(subject, -math.inf) or (rationed and now - self._recent[0] < _QUIET_SECONDS):
                return False
            self._quiet_until[subject] = now + quiet
            self._recent.append(now)
            return True


def _subject(record: RetryRecord | CallRecord) -> str:
    where = "/".join(filter(None, (record.table, record.index)))
    return printable(f"{record.operation} on {where}" if where else record.operation)


def _outage(record: OutageRecord) -> str:
    subject = printable(f"Table {record.table}" if record.table else "DynamoDB")
    if record.started:
        return f"{subject} is failing nearly every request with {printable(record.code)}; calls wait behind probes"
    return f"{subject} is back after {record.seconds:.1f} s"


def _giving_up(record: CallRecord) -> str:
    cause = record.code or ("turned away by LIMITS" if record.limited else "not sent")
    text = (
        f"{_subject(record)} gave up ({record.stopped}) after {counted(record.attempts, 'attempt')} "
        f"in {record.elapsed:.1f} s: {printable(cause)}."
    )
    if record.outcome_unknown:
        return f"{text} The write may or may not have been applied."
    return f"{text} {describe_throttle(record.reasons, record.elapsed)}" if record.throttles or record.reasons else text

"""OpenTelemetry: metrics for troubled calls, and an event on the current span for each retry."""

from opentelemetry import metrics, trace

from dynamo_retry.policy.names import printable
from dynamo_retry.policy.reasons import KNOWN_REASONS
from dynamo_retry.telemetry.records import CallRecord, Record, RetryRecord
from dynamo_retry.telemetry.stats import EFFECTS, OTHER, Row, counts_of

_meter = metrics.get_meter("dynamo_retry")
_calls = _meter.create_counter("dynamo_retry.calls", "{call}", "Calls that were retried, delayed or given up")
_attempts = _meter.create_counter("dynamo_retry.attempts", "{attempt}", "Requests that those calls sent")
_throttles = _meter.create_counter("dynamo_retry.throttles", "{attempt}", "Requests that were throttled")
_waited = _meter.create_histogram(
    "dynamo_retry.waited",
    "s",
    "Time that a call spent in backoff and queues",
    explicit_bucket_boundaries_advisory=[0.01, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 60],
)
_effects = {name: _meter.create_counter(f"dynamo_retry.{name}") for name in EFFECTS}


class Exporter:
    """Uses the global providers."""

    def export(self, record: Record, row: Row | None) -> None:
        if isinstance(record, RetryRecord):
            _add_event(record)
        elif isinstance(record, CallRecord) and row:
            _count(record, row)

    def flush(self) -> None:
        pass


def _add_event(record: RetryRecord) -> None:
    trace.get_current_span().add_event(
        "dynamo_retry.retry",
        {
            "dynamo_retry.attempt": record.attempt,
            "dynamo_retry.kind": record.kind.value,
            "dynamo_retry.code": record.code,
            "dynamo_retry.reasons": [each.reason for each in record.reasons],
            "dynamo_retry.wait": record.wait,
        },
    )


def _count(record: CallRecord, row: Row) -> None:
    reason = next((each.reason if each.reason in KNOWN_REASONS else OTHER for each in record.reasons), "")
    outcome = "unknown" if record.outcome_unknown else "gave_up" if record.gave_up else "answered"
    attributes = {
        "dynamo_retry.table": printable(row[0]),
        "dynamo_retry.index": printable(row[1] or ""),
        "dynamo_retry.operation": record.operation,
        "dynamo_retry.reason": reason,
        "dynamo_retry.outcome": outcome,
    }
    if record.observed:
        attributes["dynamo_retry.mode"] = "observe"
    _calls.add(1, attributes)
    _attempts.add(record.attempts, attributes)
    _waited.record(record.waited, attributes)
    counts = counts_of(record)
    for name, counter in {"throttles": _throttles, **_effects}.items():
        if value := getattr(counts, name):
            counter.add(value, attributes)

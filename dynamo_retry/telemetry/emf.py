"""CloudWatch's embedded metric format: a line as each troubled call ends, so that a frozen Lambda loses nothing."""

import json
import sys
import time

from dynamo_retry.telemetry.records import CallRecord, Record
from dynamo_retry.telemetry.stats import counts_of

_METRICS = [
    {"Name": name, "Unit": "Seconds" if name == "Waited" else "Count"}
    for name in ("TroubledCalls", "Attempts", "Throttles", "Waited", "GaveUp", "OutcomeUnknown")
]
_DIRECTIVES = [{"Namespace": "DynamoRetry", "Dimensions": [["Table", "Operation"]], "Metrics": _METRICS}]


def export(record: Record, row: tuple[str, str | None, str] | None) -> None:
    if not (isinstance(record, CallRecord) and row):
        return
    line = {
        "_aws": {"Timestamp": int(time.time() * 1000), "CloudWatchMetrics": _DIRECTIVES},
        "Table": _dimension(row[0]),
        "Operation": record.operation,
        **{metric["Name"]: value for metric, value in zip(_METRICS, counts_of(record), strict=True)},
        # For Logs Insights. They are no dimensions, so they are not billed.
        "Index": record.index,
        "Kind": record.kind,
        "Reasons": [each.reason for each in record.reasons],
        "Stopped": record.stopped,
    }
    sys.stdout.write(json.dumps(line) + "\n")  # one write, so that threads cannot interleave
    sys.stdout.flush()


def _dimension(name: str) -> str:
    """CloudWatch drops a line unless each one is printable ASCII, not blank, and at most 1,024 characters."""
    return name.encode("unicode_escape").decode().strip()[:1024] or "(none)"

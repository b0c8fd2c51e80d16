"""What subscribers receive. No record holds a key, an item or a message from the service; a healthy call makes none."""

import enum
from dataclasses import dataclass

from dynamo_retry.policy.classification import Kind
from dynamo_retry.policy.reasons import ThrottlingReason


class Finding(str, enum.Enum):
    """Under ENABLED=observe, something that the plugin would have changed. Each value is a count in the stats."""

    DOUBLE_WRITE = "double_writes"
    FALSE_CONDITION = "false_conditions"
    UNFINISHED_BATCH = "unfinished_batches"
    UNRETRIED_CONFLICT = "unretried_conflicts"
    FAILED_ON_THROTTLE = "throttle_failures"


@dataclass(frozen=True)
class RetryRecord:
    """An attempt failed, and another will follow after `wait` seconds and any queue."""

    operation: str
    table: str
    index: str | None
    attempt: int
    kind: Kind
    code: str
    request_id: str | None
    reasons: tuple[ThrottlingReason, ...]
    wait: float
    elapsed: float = 0.0  # since the call began, or its batch last made progress


@dataclass(frozen=True)
class CallRecord:
    """A call that was retried, hedged, delayed or given up has ended. `stopped` and `code` are None if it succeeded."""

    operation: str
    table: str
    index: str | None
    attempts: int
    throttles: int
    waited: float
    elapsed: float
    kind: Kind | None
    code: str | None
    reasons: tuple[ThrottlingReason, ...]
    stopped: str | None
    outcome_unknown: bool
    hedges: int = 0  # second copies of a read
    hedges_won: int = 0
    entries_finished: int = 0  # of a batch, after its first partial reply
    limited: bool = False  # LIMITS turned it away
    observed: bool = False  # stock botocore handled it
    findings: tuple[Finding, ...] = ()

    @property
    def gave_up(self) -> bool:
        """It failed, and not with an answer that DynamoDB meant, such as a failed condition."""
        return self.stopped not in (None, "permanent") or self.outcome_unknown


@dataclass(frozen=True)
class OutageRecord:
    """An outage started or ended, `seconds` after its first failure."""

    started: bool
    seconds: float
    table: str | None = None  # None if the host cannot be reached
    code: str = ""


Record = RetryRecord | CallRecord | OutageRecord

"""What subscribers receive. No record holds a key, an item or a message from the service; a healthy call makes none."""

from dataclasses import dataclass

from dynamo_retry.policy.classification import Kind
from dynamo_retry.policy.reasons import ThrottlingReason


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


@dataclass(frozen=True)
class CallRecord:
    """A call that was retried, delayed or given up has ended. `stopped` and `code` are None if it succeeded."""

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

    @property
    def gave_up(self) -> bool:
        """It failed, and not with an answer that DynamoDB meant, such as a failed condition."""
        return self.stopped not in (None, "permanent") or self.outcome_unknown


@dataclass(frozen=True)
class OutageRecord:
    """An outage started or ended, `seconds` after its first failure."""

    started: bool
    seconds: float


Record = RetryRecord | CallRecord | OutageRecord

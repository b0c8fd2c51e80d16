"""DynamoDB's throttling reasons: which limit was hit, which metric shows it, and what to change."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from dynamo_retry.policy.names import printable, split_resource

KEY_RANGE = "KeyRangeThroughputExceeded"

# Limit: (the CloudWatch metric's suffix, the remedy).
_LIMITS = {
    "ProvisionedThroughputExceeded": (
        "ProvisionedThroughputThrottleEvents",
        "Raise the {resource}'s provisioned {access} capacity, tune its auto scaling (which takes minutes to react), "
        "or switch to on-demand.",
    ),
    KEY_RANGE: (
        "KeyRangeThroughputThrottleEvents",
        "One partition of the {resource} is hot: find the key with Contributor Insights and spread its {access}s over "
        "more partition keys, or raise the warm throughput.",
    ),
    "AccountLimitExceeded": (
        "AccountLimitThrottleEvents",
        "Ask Service Quotas for more table-level {access} throughput (quota {quota}).",
    ),
    "MaxOnDemandThroughputExceeded": (
        "MaxOnDemandThroughputThrottleEvents",
        "Raise the {resource}'s maximum on-demand {access} throughput, or set it to -1 to remove the cap.",
    ),
}
_QUOTAS = {"Read": "L-CF0CBE56", "Write": "L-AB614373"}
_MOST = 16  # a reply carries one reason in practice; this bounds what a call can collect
_A_MINUTE = 54  # seconds: a minute's deadline ends a little early, since no wait may cross it
_LARGE_REQUEST = 100 * 1024  # bytes: a tenth of what one partition takes in a second
_SIZE_HINT = "the request's size, not its rate, may exceed the capacity."

KNOWN_REASONS = tuple(
    f"{resource}{access}{limit}" for resource in ("Table", "Index") for access in _QUOTAS for limit in _LIMITS
)
GENERAL_ADVICE = "See the ReadThrottleEvents and WriteThrottleEvents metrics of the table and its indexes."


@dataclass(frozen=True)
class ThrottlingReason:
    """One reason, as DynamoDB sent it. A part that cannot be read from it is None."""

    reason: str
    resource: str = ""

    @property
    def resource_type(self) -> str | None:
        """`Table` or `Index`."""
        return self._part(1)

    @property
    def operation_type(self) -> str | None:
        """`Read` or `Write`."""
        return self._part(2)

    @property
    def limit_type(self) -> str | None:
        return self._part(3)

    @property
    def table(self) -> str | None:
        return split_resource(self.resource)[0]

    @property
    def index(self) -> str | None:
        return split_resource(self.resource)[1]

    @property
    def metric(self) -> str | None:
        """The CloudWatch metric that counts these throttles."""
        known = _LIMITS.get(self.limit_type or "")
        return f"{self.operation_type}{known[0]}" if known else None

    @property
    def advice(self) -> str:
        if self.reason not in KNOWN_REASONS:
            return GENERAL_ADVICE
        resource, access, limit = (str(self._part(number)) for number in (1, 2, 3))
        remedy = _LIMITS[limit][1].format(resource=resource.lower(), access=access.lower(), quota=_QUOTAS[access])
        if (resource, access) == ("Index", "Write"):
            return f"The index cannot keep up, so writes to its table are refused. {remedy}"
        return remedy

    def __str__(self) -> str:
        where = f" on {self.resource}" if self.resource else ""
        return printable(f"{self.reason}{where}" + (f" (CloudWatch: {self.metric})" if self.metric else ""))

    def _part(self, number: int) -> str | None:
        match = re.fullmatch(r"(Table|Index)(Read|Write)(\w+)", self.reason)
        return match[number] if match else None


def read_reasons(error: Mapping[str, Any]) -> tuple[ThrottlingReason, ...]:
    """The reasons in an error's body or response. What is malformed is skipped, never raised."""
    entries: list[object] = []
    found = []
    for member in map(error.get, ("ThrottlingReasons", "throttlingReasons")):
        entries += member if isinstance(member, list) else [member]
    for entry in entries:
        if isinstance(entry, Mapping):
            reason = entry.get("reason") or entry.get("Reason")
            resource = entry.get("resource") or entry.get("Resource") or entry.get("ResourceArn")
            if reason and isinstance(reason, str):
                found.append(ThrottlingReason(reason, resource if isinstance(resource, str) else ""))
    return distinct(found)


def distinct(reasons: Iterable[ThrottlingReason]) -> tuple[ThrottlingReason, ...]:
    return tuple(dict.fromkeys(reasons))[:_MOST]


def throttle_advice(reasons: Iterable[ThrottlingReason], seconds: float = 0, size: int = 0) -> str:
    """The remedy for a call that was throttled for so long, with a request of so many bytes."""
    advice = " ".join(dict.fromkeys(reason.advice for reason in reasons)) or GENERAL_ADVICE
    if seconds >= _A_MINUTE:
        return f"{advice} After a minute of throttling, {_SIZE_HINT}"
    return f"{advice} At {size // 1024:,} KB, {_SIZE_HINT}" if size >= _LARGE_REQUEST else advice


def describe_throttle(reasons: tuple[ThrottlingReason, ...], seconds: float = 0, size: int = 0) -> str:
    cause = f"Throttled by {'; '.join(map(str, reasons))}." if reasons else "DynamoDB gave no throttling reason."
    return f"{cause} {throttle_advice(reasons, seconds, size)}"

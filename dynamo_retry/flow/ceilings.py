"""LIMITS: fixed ceilings on what DynamoDB bills."""

import math
from collections.abc import Container, Hashable, Iterable, Mapping
from typing import Any, NamedTuple

from botocore.exceptions import ClientError

from dynamo_retry.bounded import Bounded
from dynamo_retry.errors import SettingsError
from dynamo_retry.flow.controller import FixedRate
from dynamo_retry.flow.messages import Describe, Wait
from dynamo_retry.flow.pacer import Pacer
from dynamo_retry.parsing import Limit, Percent
from dynamo_retry.policy.entries import Entry, Scope
from dynamo_retry.policy.names import printable, short_name

_REFRESH_SECONDS = 300.0  # auto scaling takes about as long to change a table
_LOOKUP_SECONDS = 5.0  # for so long, other calls leave a table's description to the one that is fetching it
_POLL_SECONDS = 0.02
# Where a description has the capacity, in order of preference. 0 or -1 there means that it does not apply.
_CAPACITIES = (
    ("ProvisionedThroughput", "{}CapacityUnits"),
    ("OnDemandThroughput", "Max{}RequestUnits"),
    ("WarmThroughput", "{}UnitsPerSecond"),
)


class _Known(NamedTuple):
    """A table's description, and when to fetch it again."""

    table: Mapping[str, Any] | None
    due: float


class Ceilings:
    """The ceilings of one host and account. Those that are plain numbers are `shared` with all other hosts."""

    def __init__(self, shared: "Bounded[Hashable, Pacer]") -> None:
        self._shared = shared
        self._described: Bounded[str, _Known] = Bounded()

    def covering(
        self, limits: Iterable[Limit], entries: Iterable[Entry], local: Container[tuple[str, str | None]], now: float
    ) -> dict[Pacer, list[Entry]]:
        """`local` has the indexes whose reads spend their table's capacity."""
        found = {}
        for limit in limits:
            covered = [entry for entry in entries if _may_cover(limit, entry)]
            covered = [
                e
                for e in covered
                if e.scope.index_name == limit.index_name or (limit.table, e.scope.index_name) in local
            ]
            if covered and (rate := self._rate(limit)):
                found[self._pacer(limit, rate, now)] = covered
        return found

    def lookup(self, limits: Iterable[Limit], entries: Iterable[Entry], now: float) -> Describe | Wait | None:
        """What has to happen before every percentage that applies is known."""
        for limit in limits:
            entry = isinstance(limit.rate, Percent) and next((e for e in entries if _may_cover(limit, e)), None)
            if not entry:
                continue
            known = self._described.get(limit.table, _Known(None, -math.inf))
            if now >= known.due:
                self._described[limit.table] = known._replace(due=now + _LOOKUP_SECONDS)
                return Describe(entry.scope.table, refresh=known.table is not None)
            if known.table is None:
                return Wait(_POLL_SECONDS)
        return None

    def described(self, table: str, answer: Mapping[str, Any] | Exception, now: float) -> None:
        """Raises if there is nothing to go by. When a refresh fails, the last description stays."""
        name = short_name(table)
        if not isinstance(answer, Exception):
            self._described[name] = _Known(answer.get("Table", {}), now + _REFRESH_SECONDS)
        elif (known := self._described.pop(name, None)) and known.table is not None:
            self._described[name] = known._replace(due=now + _REFRESH_SECONDS)
        else:
            code = answer.response.get("Error", {}).get("Code") if isinstance(answer, ClientError) else None
            if code == "ResourceNotFoundException":  # as the call itself would
                raise answer
            raise SettingsError(
                printable(
                    f"LIMITS has a percentage for {name}, but DescribeTable met {code or type(answer).__name__}. "
                    "Allow dynamodb:DescribeTable on the table, or give the limit in capacity units"
                )
            ) from answer

    def _rate(self, limit: Limit) -> float | None:
        if not isinstance(limit.rate, Percent):
            return limit.rate
        table = self._described.get(limit.table, _Known(None, 0)).table
        return None if table is None else _capacity(table, limit) * limit.rate.value / 100

    def _pacer(self, limit: Limit, rate: float, now: float) -> Pacer:
        key = (limit, self) if isinstance(limit.rate, Percent) else limit
        pacer = self._shared.get(key)
        if pacer is None:
            pacer = self._shared[key] = Pacer(Scope(*limit[:3]), FixedRate(rate), now, balance=rate)
        elif pacer.queue.rate != rate:
            pacer.replace_controller(FixedRate(rate), now)
        return pacer


def may_cover(limits: Iterable[Limit], entries: Iterable[Entry]) -> bool:
    """An index may turn out to be local, so its reads may count against its table's ceiling."""
    return any(_may_cover(limit, entry) for limit in limits for entry in entries)


def _may_cover(limit: Limit, entry: Entry) -> bool:
    table, index, access, _ = entry.scope
    return access == limit.access and short_name(table) == limit.table and limit.index_name in (None, index)


def _capacity(table: Mapping[str, Any], limit: Limit) -> float:
    indexes = {each.get("IndexName"): table for each in table.get("LocalSecondaryIndexes", ())}
    indexes |= {each.get("IndexName"): each for each in table.get("GlobalSecondaryIndexes", ())}
    part = indexes.get(limit.index_name, {}) if limit.index_name else table
    for group, member in _CAPACITIES:
        if (units := part.get(group, {}).get(member.format(limit.access.title()), 0)) > 0:
            return float(units)
    raise SettingsError(
        f"LIMITS has {limit}, but DescribeTable shows no provisioned capacity, on-demand maximum or warm throughput "
        "for that. Give the limit in capacity units"
    )

"""What requests cost in capacity units: estimated before they are sent, and read from their replies."""

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from dynamo_retry.bounded import Bounded
from dynamo_retry.flow.messages import Result
from dynamo_retry.policy.entries import Entry, Scope, total_units, write_units
from dynamo_retry.policy.extras import consumed
from dynamo_retry.policy.names import short_name
from dynamo_retry.policy.request import Request

_READS_IN_A_PAGE = 256  # 1 MB, in reads of 4 KB
_MEMORY = 10  # replies that an estimate averages over


class CostEstimate:
    """What one kind of request has been costing, as a multiple of the least that it could."""

    def __init__(self, factor: float = 1.0) -> None:
        self.factor = factor
        self._samples = 0

    def learn(self, factor: float) -> None:
        self._samples += 1
        self.factor += (max(1.0, factor) - self.factor) / min(self._samples, _MEMORY)


class Costs:
    """The estimates for one host, and which of its indexes are local and so spend their table's capacity."""

    def __init__(self) -> None:
        self._estimates: Bounded[Hashable, CostEstimate] = Bounded()
        self.local_indexes: Bounded[tuple[str, str | None], None] = Bounded()

    def estimate(self, request: Request) -> CostEstimate:
        kind = request.row
        if kind not in self._estimates:
            # Until one is answered, a scan is taken for a full page. Otherwise all its segments would start at once.
            full_page = request.operation.sweeps and "Limit" not in request.params
            self._estimates[kind] = CostEstimate(_READS_IN_A_PAGE if full_page else 1)
        return self._estimates[kind]

    def learn(self, request: Request, result: Result, done: Sequence[Entry]) -> Mapping[Scope, float]:
        """For each scope of the entries that were `done`, what they cost as a multiple of the least that they could."""
        estimate = self.estimate(request)
        least: dict[Scope, float] = dict.fromkeys((entry.scope for entry in done), 0.0)
        for entry in done:
            least[entry.scope] += entry.units
        billed = self._reported(request, result.reply) or _of_failed_conditions(request, result)
        if billed and done:
            estimate.learn(sum(billed.values()) / total_units(done))
        by_table: Counter[str] = Counter()
        for scope, units in least.items():
            by_table[short_name(scope.table)] += units  # type: ignore[assignment]
        factors = {table: units / by_table[table] for table, units in billed.items() if by_table[table]}
        return {scope: factors.get(short_name(scope.table), estimate.factor) for scope in least}

    def _reported(self, request: Request, reply: Mapping[str, Any]) -> dict[str, float]:
        billed = {}
        for part in consumed(reply):
            table = short_name(str(part.get("TableName", request.table)))
            self.local_indexes.update({(table, index): None for index in part.get("LocalSecondaryIndexes", ())})
            # A global index has capacity of its own, so what a write costs it is not the table's.
            elsewhere = () if request.reads else part.get("GlobalSecondaryIndexes", {}).values()
            billed[table] = part.get("CapacityUnits", 0) - sum(each.get("CapacityUnits", 0) for each in elsewhere)
        return billed


def _of_failed_conditions(request: Request, result: Result) -> dict[str, float]:
    """Such a write reports nothing, but is billed by the size of the stored item."""
    stored = result.failure.stored_items if result.failure else ()
    billed: dict[str, float] = {}
    if any(stored) and len(stored) == len(request.entries):
        for entry, item in zip(request.entries, stored, strict=True):
            table, units = short_name(entry.scope.table), write_units(item or {}) * (2 if request.has_token else 1)
            billed[table] = billed.get(table, 0) + max(entry.units, units)
    return billed

"""One request's account: which buckets admit it, what it is charged, and its ConsumedCapacity."""

from collections import defaultdict
from typing import Any

from dynamo_retry.testing import units
from dynamo_retry.testing.capacity import Capacity, Scope
from dynamo_retry.testing.entries import Entry
from dynamo_retry.testing.records import Counts
from dynamo_retry.testing.store import Store
from dynamo_retry.testing.wire import Json, ServiceError


class Meter:
    def __init__(self, store: Store, capacity: Capacity, counts: Counts, transactional: bool) -> None:
        self._store, self._capacity, self._counts = store, capacity, counts
        self._transactional = transactional
        # By table as the caller spelled it, then by index and by whether it was written.
        self._used: dict[str, dict[tuple[str | None, bool], float]] = defaultdict(lambda: defaultdict(float))

    def refusal(self, entry: Entry) -> ServiceError | None:
        table = self._store.table(entry.table)
        scopes = [self._scope(entry, entry.write)]
        if entry.write:  # an index that is behind holds up all of the table's writes
            known = entry.attributes if entry.action in ("Put", "Statement") else self._store.item(entry) or {}
            scopes += [Scope(table.name, i.name, True, known.get(_partition_key(i))) for i in table.global_indexes]
        least = 1.0 if entry.write else min(1.0, self._read_factor(entry))
        return next(filter(None, (self._capacity.refusal(scope, least) for scope in scopes)), None)

    def read(self, entry: Entry, size: int) -> None:
        self._charge(entry, entry.index, self._scope(entry, False), units.read_units(size) * self._read_factor(entry))

    def write(self, entry: Entry, old: Json | None, new: Json | None) -> None:
        table, scope = self._store.table(entry.table), self._scope(entry, True)
        self._charge(entry, None, scope, units.write_units(old, new) * (2 if self._transactional else 1))
        for index in table.indexes:  # a local index spends the table's capacity
            for _, cost in units.index_writes(index, old, new):
                self._charge(entry, index.name, scope, cost)
        for other in table.global_indexes:
            for item, cost in units.index_writes(other, old, new):
                self._charge(entry, other.name, Scope(table.name, other.name, True, item[_partition_key(other)]), cost)

    def report(self, detailed: bool) -> list[Json]:
        reports = []
        for name, used in self._used.items():
            report = {"TableName": name, **self._amounts(used)}
            if detailed:
                local = {index.name for index in self._store.table(name).indexes}
                report["Table"] = self._amounts({part: n for part, n in used.items() if part[0] is None})
                for part, amount in used.items():
                    if part[0] is not None:
                        group = "LocalSecondaryIndexes" if part[0] in local else "GlobalSecondaryIndexes"
                        report.setdefault(group, {})[part[0]] = self._amounts({part: amount})
            reports.append(report)
        return reports

    def _amounts(self, used: dict[tuple[str | None, bool], float]) -> Json:
        amounts = {"CapacityUnits": float(sum(used.values()))}
        if self._transactional:
            for (_, write), amount in used.items():
                member = "WriteCapacityUnits" if write else "ReadCapacityUnits"
                amounts[member] = amounts.get(member, 0.0) + amount
        return amounts

    def _read_factor(self, entry: Entry) -> float:
        if self._transactional:
            return 1.0 if entry.write else 2.0  # a replayed write only reads its items
        return 1.0 if entry.params.get("ConsistentRead") else 0.5

    def _scope(self, entry: Entry, write: bool) -> Scope:
        table = self._store.table(entry.table)
        for index in table.global_indexes:
            if index.name == entry.index:
                return Scope(table.name, index.name, write, entry.pinned(_partition_key(index)))
        return Scope(table.name, None, write, entry.pinned(table.hash_key_attr))

    def _charge(self, entry: Entry, index: str | None, scope: Scope, amount: float) -> None:
        self._capacity.charge(scope, amount)
        self._used[entry.table][index, scope.write] += amount
        if scope.write:
            self._counts.write_units += amount
        else:
            self._counts.read_units += amount


def _partition_key(index: Any) -> str:
    return str(next(key["AttributeName"] for key in index.schema if key["KeyType"] == "HASH"))

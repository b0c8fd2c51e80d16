"""Reads and writes that were admitted: run them and charge for them."""

import re

from dynamo_retry.testing import units
from dynamo_retry.testing.entries import Entry
from dynamo_retry.testing.meter import Meter
from dynamo_retry.testing.partiql import translate
from dynamo_retry.testing.store import Draft, Store
from dynamo_retry.testing.wire import Json, ServiceError

_NARROWING = ("FilterExpression", "ProjectionExpression", "AttributesToGet", "QueryFilter", "ScanFilter", "Select")


def perform(store: Store, meter: Meter, operation: str, body: Json, entries: list[Entry]) -> Json:
    if entries[0].action == "Statement":
        return {"Items": _statement(store, meter, entries[0])}
    if entries[0].write:
        return _write(store, meter, operation, body, entries)
    result = store.call(operation, body)
    for entry in entries:
        items = [store.item(entry)] if entry.action == "Get" else _evaluated(store, operation, body, result)
        meter.read(entry, sum(map(units.size, items)))
    return result


def _write(store: Store, meter: Meter, operation: str, body: Json, entries: list[Entry]) -> Json:
    draft = Draft(store, entries)
    before = [store.item(entry) for entry in entries]
    try:
        result = draft.call(operation, body)
    except ServiceError as error:
        if error.code in ("ConditionalCheckFailedException", "TransactionCanceledException"):
            for entry, old in zip(entries, before, strict=True):
                meter.write(entry, old, old)
        raise
    for entry, old in zip(entries, before, strict=True):
        meter.write(entry, old, draft.item(entry))
    draft.commit()
    if not result.get("ItemCollectionMetrics"):
        result.pop("ItemCollectionMetrics", None)
    return result


def _evaluated(store: Store, operation: str, body: Json, result: Json) -> list[Json | None]:
    """What a Query or Scan read, since filters and projections save nothing."""
    if result.get("ScannedCount") and any(name in body for name in _NARROWING):
        plain = {name: value for name, value in body.items() if name not in _NARROWING}
        used = re.findall(r"[#:]\w+", body.get("KeyConditionExpression", ""))
        for name in ("ExpressionAttributeNames", "ExpressionAttributeValues"):
            if kept := {alias: value for alias, value in plain.pop(name, {}).items() if alias in used}:
                plain[name] = kept
        result = store.call(operation, plain | {"Limit": result["ScannedCount"]})
    return list(result.get("Items", ()))


def rewritten(store: Store, statement: Entry) -> Entry:
    return translate(statement, store.table(statement.table).table_key_attrs)


def _statement(store: Store, meter: Meter, statement: Entry) -> list[Json]:
    entry = rewritten(store, statement)
    if not entry.write:
        return _select(store, meter, statement, entry)
    try:
        result = _write(store, meter, f"{entry.action}Item", entry.params, [entry])
    except ServiceError as error:
        if entry.action == "Put" and error.code == "ConditionalCheckFailedException":
            raise ServiceError("DuplicateItemException", "Duplicate primary key exists in table") from None
        raise
    return [result["Attributes"]] if result.get("Attributes") else []


def _select(store: Store, meter: Meter, statement: Entry, scan: Entry) -> list[Json]:
    source = Draft(store, [scan]) if "Key" in scan.params else store
    page = source.call("Scan", scan.params)
    items = list(page["Items"])
    while "LastEvaluatedKey" in page:
        page = source.call("Scan", scan.params | {"ExclusiveStartKey": page["LastEvaluatedKey"]})
        items += page["Items"]
    meter.read(statement, sum(map(units.size, [store.item(scan)] if "Key" in scan.params else items)))
    return items

"""What a request asks of DynamoDB's capacity: one entry for each item that it touches."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from dynamo_retry.policy.names import short_name, statement_target

READ, WRITE = "read", "write"


class Scope(NamedTuple):
    """Something that can be throttled by itself."""

    table: str  # as the request spells it: an ARN may be another account's table
    index_name: str | None
    access: str
    key: int | None = None  # a hash, so that no key is kept

    def __str__(self) -> str:
        name = "/".join(filter(None, (short_name(self.table), self.index_name))) or "(no table)"
        return f"{name}:{self.access}" + ("" if self.key is None else " (hot key)")


class Entry(NamedTuple):
    scope: Scope
    units: float  # the least that it can cost
    key: Mapping[str, Any] | None = None
    item: Mapping[str, Any] | None = None  # a put's key is somewhere in here

    def key_hashes(self, key_names: Sequence[str]) -> list[int]:
        """The whole key's hash, then each attribute's, since either one of two may be the partition key."""
        key = self.key or {name: self.item.get(name) for name in key_names if self.item}
        parts = sorted(hash((name, str(value))) for name, value in key.items())
        return [hash(tuple(parts)), *parts] if len(parts) > 1 else parts


def entries(operation: str, request: Mapping[str, Any], reads: bool) -> list[Entry]:
    """None for a call that uses no table's capacity."""
    access = READ if reads else WRITE
    if operation in ("GetItem", "PutItem", "UpdateItem", "DeleteItem", "Query", "Scan"):
        return [_entry(request, request, access)]
    if operation == "BatchGetItem":
        tables = request.get("RequestItems", {}).items()
        parts = [{**part, "TableName": name} for name, part in tables]
        return [_entry(part, {"Key": key}, READ) for part in parts for key in part.get("Keys", ())]
    if operation == "BatchWriteItem":
        tables = request.get("RequestItems", {}).items()
        return [_entry({"TableName": name}, _only(write), WRITE) for name, part in tables for write in part]
    if operation in ("TransactWriteItems", "TransactGetItems"):
        found = [_entry(action, action, access) for action in map(_only, request.get("TransactItems", ()))]
        return [entry._replace(units=2 * math.ceil(entry.units)) for entry in found]
    if operation in ("ExecuteStatement", "BatchExecuteStatement", "ExecuteTransaction"):
        statements = request.get("Statements", request.get("TransactStatements", [request]))
        units = 2 if operation == "ExecuteTransaction" else 0.5 if reads else 1
        return [Entry(Scope(*statement_target(statement), access), units) for statement in statements]
    return []


def within(scope: Scope, candidates: Sequence[Entry]) -> list[Entry]:
    """The entries for a scope that names its table plainly, however they spell it."""
    return [each for each in candidates if each.scope._replace(table=short_name(each.scope.table)) == scope]


def _only(wrapper: Mapping[str, Any]) -> Mapping[str, Any]:
    return next(iter(wrapper.values()), None) or {}


def _entry(options: Mapping[str, Any], action: Mapping[str, Any], access: str) -> Entry:
    scope = Scope(str(options.get("TableName", "")), options.get("IndexName"), access)
    if access == READ:
        return Entry(scope, 1 if options.get("ConsistentRead") else 0.5, action.get("Key") or _queried_key(action))
    item = action.get("Item")
    return Entry(scope, max(1, math.ceil(_map_size(item or {}) / 1024)), action.get("Key"), item)


def _queried_key(request: Mapping[str, Any]) -> dict[str, Any]:
    names, values = request.get("ExpressionAttributeNames", {}), request.get("ExpressionAttributeValues", {})
    pairs = re.findall(r"(?<![#:\w])([#\w]+)\s*=\s*(:\w+)", str(request.get("KeyConditionExpression", "")))
    return {names.get(name, name): values.get(value) for name, value in pairs}


def _map_size(attributes: Mapping[str, Any]) -> int:
    """Roughly the bytes that DynamoDB bills."""
    return sum(len(name) + _size(value) for name, value in attributes.items())


def _size(value: Mapping[str, Any]) -> int:
    for tag, content in value.items():
        if tag == "M":
            return 3 + _map_size(content)
        if tag == "L":
            return 3 + sum(map(_size, content))
        members = content if tag in ("SS", "NS", "BS") else [content]
        return sum(map(_scalar_size, members)) // (2 if tag[0] == "N" else 1)
    return 1


def _scalar_size(scalar: object) -> int:
    if isinstance(scalar, str):
        return len(scalar) if scalar.isascii() else len(scalar.encode(errors="replace"))
    return len(scalar) if isinstance(scalar, (bytes, bytearray)) else 1

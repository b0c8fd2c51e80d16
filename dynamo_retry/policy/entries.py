"""What a request asks of DynamoDB's capacity: one entry for each item that it touches."""

import math
import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from dynamo_retry.policy import names
from dynamo_retry.policy.operations import Operation, Shape

READ, WRITE = "read", "write"
READ_UNIT_BYTES, WRITE_UNIT_BYTES = 4096, 1024

_EQUALITY = re.compile(r"(?<![#:\w])([#\w]+)\s*=\s*(:\w+)")


class Scope(NamedTuple):
    """Something that DynamoDB can throttle by itself."""

    table: str  # as the request spells it: an ARN may be another account's table
    index_name: str | None
    access: str
    key: int | None = None  # a hot partition key, as a hash so that no key is kept

    def __str__(self) -> str:
        name = "/".join(filter(None, (names.short_name(self.table), self.index_name))) or "(no table)"
        return f"{name}:{self.access}" + ("" if self.key is None else " (hot key)")


class Entry(NamedTuple):
    """One item that a request reads or writes, or one page."""

    scope: Scope
    units: float  # the least that it can cost
    key: Mapping[str, Any] | None = None
    item: Mapping[str, Any] | None = None  # a put's key is somewhere in here


def entries_of(operation: Operation, params: Mapping[str, Any], reads: bool) -> list[Entry]:
    """None for a call that uses no table's capacity."""
    access = READ if reads else WRITE
    parts: Any = params.get(operation.entries, {}) if operation.entries else [params]
    factor = 2 if operation.shape is Shape.TRANSACTION else 1
    if operation.shape is Shape.OTHER:
        return []
    if operation.reads is None:
        units = 0.5 if reads and factor == 1 else factor
        return [Entry(Scope(*names.statement_target(statement), access), units) for statement in parts]
    if operation.shape is Shape.TRANSACTION:
        found = [_entry(action, action, access) for action in map(names.only_value, parts)]
        return [entry._replace(units=factor * math.ceil(entry.units)) for entry in found]
    if operation.shape is not Shape.BATCH:
        return [_entry(params, params, access)]
    if reads:
        tables_read = [{**part, "TableName": name} for name, part in parts.items()]
        return [_entry(part, {"Key": key}, READ) for part in tables_read for key in part.get("Keys", ())]
    return [
        _entry({"TableName": name}, names.only_value(write), WRITE) for name, part in parts.items() for write in part
    ]


def total_units(entries: Iterable[Entry]) -> float:
    return sum(entry.units for entry in entries)


def write_units(item: Mapping[str, Any]) -> int:
    return max(1, math.ceil(_map_size(item) / WRITE_UNIT_BYTES))


def _entry(options: Mapping[str, Any], action: Mapping[str, Any], access: str) -> Entry:
    scope = Scope(str(options.get("TableName", "")), options.get("IndexName"), access)
    if access == READ:
        return Entry(scope, 1 if options.get("ConsistentRead") else 0.5, action.get("Key") or _queried_key(action))
    item = action.get("Item")
    return Entry(scope, write_units(item or {}), action.get("Key"), item)


def _queried_key(params: Mapping[str, Any]) -> dict[str, Any]:
    aliases, values = params.get("ExpressionAttributeNames", {}), params.get("ExpressionAttributeValues", {})
    pairs = _EQUALITY.findall(str(params.get("KeyConditionExpression", "")))
    return {aliases.get(name, name): values.get(value) for name, value in pairs}


def _map_size(attributes: Mapping[str, Any]) -> int:
    """Roughly the bytes that DynamoDB bills."""
    return sum(len(name) + _size(value) for name, value in attributes.items())


def _size(value: Mapping[str, Any]) -> int:
    for tag, content in value.items():
        if tag == "M":
            return 3 + _map_size(content)
        if tag == "L":
            return 3 + sum(map(_size, content))
        length = sum(map(_length, content)) if tag in ("SS", "NS", "BS") else _length(content)
        # A number takes a byte for two digits, and binary values are in base64 here.
        return length // 2 if tag[0] == "N" else length * 3 // 4 if tag[0] == "B" else length
    return 1


def _length(scalar: object) -> int:
    if not isinstance(scalar, str):
        return 1
    return len(scalar) if scalar.isascii() else len(scalar.encode(errors="replace"))

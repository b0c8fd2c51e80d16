"""What reads and writes cost, in capacity units. Items are in wire format."""

import math
from typing import Any

from dynamo_retry.testing.wire import Json


def size(item: Json | None) -> int:
    return sum(len(name.encode()) + _value_size(value) for name, value in item.items()) if item else 0


def _value_size(value: Json) -> int:
    ((kind, content),) = value.items()
    if kind == "M":
        return 3 + len(content) + size(content)
    if kind == "L":
        return 3 + len(content) + sum(map(_value_size, content))
    if kind in ("SS", "NS", "BS"):
        return sum(_scalar_size(kind[0], member) for member in content)
    return _scalar_size(kind, content)


def _scalar_size(kind: str, content: Any) -> int:
    if kind == "S":
        return len(content.encode())
    if kind == "B":
        return len(content.rstrip("=")) * 3 // 4
    if kind == "N":
        digits = str(content).upper().partition("E")[0].replace(".", "").lstrip("+-").strip("0")
        return (len(digits) + 1) // 2 + 1
    return 1


def read_units(total_size: int) -> int:
    """For a strongly consistent read."""
    return max(1, math.ceil(total_size / 4096))


def write_units(old: Json | None, new: Json | None) -> int:
    return max(1, math.ceil(max(size(old), size(new)) / 1024))


def index_writes(index: Any, old: Json | None, new: Json | None) -> list[tuple[Json, int]]:
    """The entries of a moto index that a write changes, each with its units."""
    before, after = _projected(index, old), _projected(index, new)
    if before == after:
        return []
    if before and after and all(before[name] == after[name] for name in index.schema_key_attrs):
        return [(after, write_units(before, after))]
    return [(entry, write_units(entry, None)) for entry in (before, after) if entry]  # a moved entry costs twice


def _projected(index: Any, item: Json | None) -> Json | None:
    if item is None or any(name not in item for name in index.schema_key_attrs):
        return None
    if index.projection.get("ProjectionType") == "ALL":
        return item
    kept = {*index.table_key_attrs, *index.schema_key_attrs, *index.projection.get("NonKeyAttributes", ())}
    return {name: value for name, value in item.items() if name in kept}

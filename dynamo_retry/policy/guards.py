"""Decides whether applying a write makes its own condition false.

- The stored item is never seen. An attribute is a short list of the values it may have, which always covers the truth.
- A condition over those is true, false or None (cannot tell). Only false proves a guard, so None is always safe.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from dynamo_retry.policy.expressions import NUMBERS, SETS, Action, Node, Path, Value, read_value

_Lookup = Callable[[Path], list[Value]]
_Pins = dict[Path, list[Value]]

_ABSENT = Value("absent")
# Values known only in part. The data of the last two is a tuple of collections of members.
_UNKNOWN = Value("unknown")
_HAS = "has"  # exists, and contains these
_LACKS = "lacks"  # may not exist, and contains none of these
_PRESENT = Value(_HAS, ())
_PARTIAL = (_UNKNOWN.type, _HAS, _LACKS)

_SCALARS = ("S", "N", "B")
_WHOLE_ITEM: Path = ()
_MAX_TRACKED = 8  # values, or appended lists, for one attribute; forgetting the rest keeps the work linear


def guards_item(condition: Node, item: Mapping[str, Any]) -> bool:
    """For a write that leaves exactly `item`: a put, or a delete with an empty one."""
    attribute = functools.cache(lambda name: read_value(item[name]) if name in item else _ABSENT)
    return _evaluate(condition, lambda path: [_descend(attribute(path[0]), path[1:])]) is False


def guards_update(condition: Node, key: Mapping[str, Any], actions: list[Action]) -> bool:
    before = _pins(condition, True, key)
    written = dict(actions)
    if any(isinstance(path[-1], int) for path in written):
        # Elements may shift, and an index past the end appends, so no index says where its value ends up.
        written = {path: term for path, term in actions if all(isinstance(step, str) for step in path)}
    if any(term.op not in ("remove", "delete") for _, term in actions):  # removals alone need not create the item
        written.update({(name,): Node("value", (read_value(wire),)) for name, wire in key.items()})
    result = functools.cache(lambda path: _results(written[path], before))

    def after(path: Path) -> list[Value]:
        for length in range(1, len(path) + 1):
            if path[:length] in written:
                return [_descend(value, path[length:]) for value in result(path[:length])]
        return [_UNKNOWN]

    return _evaluate(condition, after) is False


def _pins(node: Node, holds: bool, key: Mapping[str, Any]) -> _Pins:
    """The values that attributes must have had for `node` to come out as `holds`."""
    match node:
        case ("not", [inner]):
            return _pins(inner, not holds, key)
        case ("attribute_exists", [("path", path)]) if not holds:
            return {_WHOLE_ITEM if len(path) == 1 and path[0] in key else path: [_ABSENT]}
        case ("=", [("path", path), ("value", [value])] | [("value", [value]), ("path", path)]) if holds:
            return {path: [value]}
        case ("and" | "or", parts):
            cases = [_pins(part, holds, key) for part in parts]
            if (node.op == "and") == holds:
                return {path: values for case in cases for path, values in case.items()}
            return _pins_of_any(cases)
    return {}


def _pins_of_any(cases: list[_Pins]) -> _Pins:
    stored = [case for case in cases if _WHOLE_ITEM not in case]
    if not stored:
        return cases[0]
    new = [_ABSENT] if len(stored) < len(cases) else []  # a missing item has no attributes at all
    shared = (path for path in stored[0] if all(path in case for case in stored))
    pins = {path: new + [value for case in stored for value in case[path]] for path in shared}
    return {path: values for path, values in pins.items() if len(values) <= _MAX_TRACKED}


def _results(term: Node, before: _Pins) -> list[Value]:
    """What an action, or an operand of one, may come to if the update succeeds."""
    match term:
        case ("value", [value]):
            return [value]
        case ("remove", _):
            return [_ABSENT]
        case ("add" | "delete", [members]):
            return [Value(_HAS if term.op == "add" else _LACKS, (members.data,))]
        case ("path", path):
            return [value for value in before.get(path, ()) if value != _ABSENT] or [_PRESENT]
    left, right = (_results(argument, before) for argument in term.args)
    if term.op == "if_not_exists":
        old = before.get(term.args[0].args, [_PRESENT, _ABSENT])
        results = [result for value in old for result in (right if value == _ABSENT else [value])]
    elif term.op == "list_append":
        results = [Value(_HAS, (_elements(a) + _elements(b))[:_MAX_TRACKED]) for a in left for b in right]
    else:
        apply = NUMBERS.add if term.op == "+" else NUMBERS.subtract
        results = [
            Value("N", apply(a.data, b.data)) if a.type == b.type == "N" else _PRESENT for a in left for b in right
        ]
    return results if len(results) <= _MAX_TRACKED else [_PRESENT]


def _elements(value: Value) -> tuple[Any, ...]:
    return (value.data,) if value.type == "L" else value.data if value.type == _HAS else ()


def _descend(value: Value, steps: Path) -> Value:
    for step in steps:
        if value.type in _PARTIAL:
            return _UNKNOWN
        if value.type == "M":
            value = value.data.get(step, _ABSENT)
        elif value.type == "L" and isinstance(step, int) and step < len(value.data):
            value = value.data[step]
        else:
            return _ABSENT
    return value


def _evaluate(node: Node, lookup: _Lookup) -> bool | None:
    if node.op == "not":
        answer = _evaluate(node.args[0], lookup)
        return None if answer is None else not answer
    if node.op in ("and", "or"):
        answers = {_evaluate(part, lookup) for part in node.args}
        decisive = node.op == "or"
        return decisive if decisive in answers else _unanimous(answers)
    left = _operand(node.args[0], lookup)
    if node.op == "attribute_exists":
        return _unanimous(None if value.type in (_UNKNOWN.type, _LACKS) else value != _ABSENT for value in left)
    right = _operand(node.args[1], lookup)
    return _unanimous(_compare(node.op, a, b) for a in left for b in right)


def _operand(node: Node, lookup: _Lookup) -> list[Value]:
    if node.op == "size":
        return [_UNKNOWN]
    return lookup(node.args) if node.op == "path" else [node.args[0]]


def _unanimous(answers: Iterable[bool | None]) -> bool | None:
    distinct = set(answers)
    return distinct.pop() if len(distinct) == 1 else None


def _compare(op: str, a: Value, b: Value) -> bool | None:
    if op == "contains" and b.type in _SCALARS:
        if a.type in (_HAS, _LACKS) and any(b in members for members in a.data):
            return a.type == _HAS
        if a.type == "L" or a.type in SETS:
            return b in a.data
    if a.type in _PARTIAL or b.type in _PARTIAL or a == b == _ABSENT:
        return None
    if _ABSENT in (a, b):
        return False
    if op == "=":
        return a == b
    if op == "attribute_type" and b.type == "S":
        return bool(a.type.encode() == b.data)
    if op == "begins_with" and a.type == b.type and a.type in ("S", "B"):
        return bool(a.data.startswith(b.data))
    if op in ("<", "<=") and a.type == b.type and a.type in _SCALARS:
        return a < b if op == "<" else a <= b
    return None

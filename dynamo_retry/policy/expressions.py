"""Reads a request's update and condition, given as expressions or as legacy parameters, into small trees.

- Placeholders are resolved, and values that DynamoDB holds equal are equal here.
- What cannot be read raises; nothing is skipped or guessed.
- Nesting is bounded, so the trees can be walked recursively.
"""

from __future__ import annotations

import base64
import decimal
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

Path = tuple[str | int, ...]

SETS = ("SS", "NS", "BS")
# DynamoDB's numbers. Whatever would be rounded raises instead, huge exponents included.
NUMBERS = decimal.Context(prec=38, Emin=-130, Emax=125, traps=[decimal.Inexact, decimal.InvalidOperation])

_MAX_NESTING = 100  # boto3 adds a pair of parentheses for every & and |
_MAX_DOCUMENT_DEPTH = 32
# DynamoDB's own limit. It bounds how often one large value can be compared.
_MAX_CONDITION_LENGTH = 4096
_FUNCTIONS = ("attribute_exists", "attribute_not_exists", "attribute_type", "begins_with", "contains")
_COMPARATORS = {"EQ": "=", "NE": "<>", "LT": "<", "LE": "<=", "GT": ">", "GE": ">="}


class Value(NamedTuple):
    type: str
    data: Any = None


class Node(NamedTuple):
    """An operator with its arguments. The leaves are ("path", Path) and ("value", (Value,)).

    Conditions: and, or, not, =, <, <=, attribute_exists, attribute_type, begins_with, contains; size as an operand.
    Updates: +, -, if_not_exists, list_append; remove, add and delete (of set members) for a whole action.
    """

    op: str
    args: tuple[Any, ...] = ()


Action = tuple[Path, Node]


def read_value(wire: Any, depth: int = 0) -> Value:
    ((kind, data),) = wire.items()
    _require(depth <= _MAX_DOCUMENT_DEPTH)
    match kind, data:
        case "S", str():
            return Value(kind, data.encode())  # strings are ordered by their UTF-8 bytes
        case "B", str():
            return Value(kind, base64.b64decode(data, validate=True))
        case "N", str():
            number = NUMBERS.create_decimal(data)
            _require(number.is_finite())
            return Value(kind, number)
        case ("BOOL", bool()) | ("NULL", True):
            return Value(kind, data)
        case (("SS" | "NS" | "BS"), [_, *_]):
            return Value(kind, frozenset(read_value({kind[0]: member}) for member in data))
        case "L", list():
            return Value(kind, tuple(read_value(element, depth + 1) for element in data))
        case "M", dict():
            return Value(kind, {name: read_value(element, depth + 1) for name, element in data.items()})
    raise ValueError("not an attribute value")


def read_update(request: Mapping[str, Any]) -> list[Action]:
    if "UpdateExpression" in request:
        _require("AttributeUpdates" not in request and "Expected" not in request)
        return _Parser(request["UpdateExpression"], request).update()
    return [_legacy_action((name,), update) for name, update in request.get("AttributeUpdates", {}).items()]


def read_condition(request: Mapping[str, Any]) -> Node | None:
    if "ConditionExpression" in request:
        _require("AttributeUpdates" not in request and "Expected" not in request)
        _require(len(request["ConditionExpression"]) <= _MAX_CONDITION_LENGTH)
        return _Parser(request["ConditionExpression"], request).condition()
    tests = tuple(_legacy_test(Node("path", (name,)), test) for name, test in request.get("Expected", {}).items())
    return Node({"AND": "and", "OR": "or"}[request.get("ConditionalOperator", "AND")], tests) if tests else None


def _require(holds: object) -> None:
    if not holds:
        raise ValueError("unreadable request")


def _constant(wire: Any) -> Node:
    return Node("value", (read_value(wire),))


def _add_or_delete(op: str, path: Path, operand: Node) -> Node:
    (value,) = operand.args
    if op == "add" and value.type == "N":
        return Node("+", (Node("if_not_exists", (Node("path", path), _constant({"N": "0"}))), operand))
    _require(value.type in SETS)
    return Node(op, (value,))


def _test(op: str, subject: Node, *others: Node) -> Node:
    """Spells any comparison or function with the few operators that `Node` lists."""
    match op, others:
        case ("attribute_exists", []) | (("=" | "<" | "<=" | "attribute_type" | "begins_with" | "contains"), [_]):
            return Node(op, (subject, *others))
        case "attribute_not_exists", []:
            return Node("not", (_test("attribute_exists", subject),))
        case "<>", [other]:
            return Node("not", (_test("=", subject, other),))
        case ((">" | ">="), [other]):
            return _test(op.replace(">", "<"), other, subject)
        case "between", [low, high]:
            return Node("and", (_test("<=", low, subject), _test("<=", subject, high)))
        case "in", [_, *_]:
            return Node("or", tuple(_test("=", subject, other) for other in others))
    raise ValueError("not a comparison")


def _legacy_action(path: Path, update: Mapping[str, Any]) -> Action:
    action = update.get("Action", "PUT")
    if action == "PUT":
        return path, _constant(update["Value"])
    if action == "DELETE" and "Value" not in update:
        return path, Node("remove")
    return path, _add_or_delete({"ADD": "add", "DELETE": "delete"}[action], path, _constant(update["Value"]))


def _legacy_test(subject: Node, test: Mapping[str, Any]) -> Node:
    if "ComparisonOperator" not in test:
        if test.get("Exists") is False:
            return _test("attribute_not_exists", subject)
        return _test("=", subject, _constant(test["Value"]))
    _require("Value" not in test and "Exists" not in test)
    op, others = test["ComparisonOperator"], map(_constant, test.get("AttributeValueList", ()))
    if op == "NOT_CONTAINS":
        # The real test also fails on a missing attribute. Reading it as weaker can only miss a guard.
        return Node("not", (_test("contains", subject, *others),))
    spelling = {**_COMPARATORS, "NULL": "attribute_not_exists", "NOT_NULL": "attribute_exists"}
    return _test(spelling.get(op, op.lower()), subject, *others)


class _Parser:
    """Recursive descent over one expression. Keywords come in any case, function names in lower case only."""

    def __init__(self, text: str, request: Mapping[str, Any]) -> None:
        # Reversed, so the next token is the last; the empty string marks the end.
        self._tokens: list[str] = ["", *reversed(re.findall(r"[#:]?\w+|<[=>]|>=|\S", text, re.ASCII))]
        self._names = request.get("ExpressionAttributeNames", {})
        self._wire_values = request.get("ExpressionAttributeValues", {})
        self._values: dict[str, Node] = {}

    def update(self) -> list[Action]:
        actions: list[Action] = []
        unused = {"set", "remove", "add", "delete"}
        while not actions or self._tokens[-1]:
            clause = self._tokens.pop().lower()
            _require(clause in unused)
            unused.remove(clause)
            actions.append(self._action(clause))
            while self._accept(","):
                actions.append(self._action(clause))
        return actions

    def condition(self) -> Node:
        condition = self._disjunction(0)
        self._expect("")
        return condition

    def _action(self, clause: str) -> Action:
        path = self._path().args
        if clause == "set":
            self._expect("=")
            return path, self._sum(0)
        return path, Node("remove") if clause == "remove" else _add_or_delete(clause, path, self._value())

    def _sum(self, depth: int) -> Node:
        left = self._term(depth)
        return Node(self._tokens.pop(), (left, self._term(depth))) if self._tokens[-1] in ("+", "-") else left

    def _term(self, depth: int) -> Node:
        _require(depth <= _MAX_NESTING)
        if self._accept("("):
            term = self._sum(depth + 1)
            self._expect(")")
            return term
        if self._tokens[-2] != "(":
            return self._leaf()
        function = self._tokens.pop()
        first, second = self._arguments(lambda: self._sum(depth + 1))
        _require(function == "list_append" or (function == "if_not_exists" and first.op == "path"))
        return Node(function, (first, second))

    def _disjunction(self, depth: int) -> Node:
        alternatives = []
        while True:
            parts = [self._negation(depth)]
            while self._accept("and"):
                parts.append(self._negation(depth))
            alternatives.append(parts[0] if len(parts) == 1 else Node("and", tuple(parts)))
            if not self._accept("or"):
                return alternatives[0] if len(alternatives) == 1 else Node("or", tuple(alternatives))

    def _negation(self, depth: int) -> Node:
        _require(depth <= _MAX_NESTING)
        if self._accept("not"):
            return Node("not", (self._negation(depth + 1),))
        if self._accept("("):
            condition = self._disjunction(depth + 1)
            self._expect(")")
            return condition
        if self._tokens[-1] in _FUNCTIONS and self._tokens[-2] == "(":
            return _test(self._tokens.pop(), *self._arguments(self._operand))
        subject = self._operand()
        if self._accept("in"):
            return _test("in", subject, *self._arguments(self._operand))
        if self._accept("between"):
            low = self._operand()
            self._expect("and")
            return _test("between", subject, low, self._operand())
        _require(self._tokens[-1] in _COMPARATORS.values())
        return _test(self._tokens.pop(), subject, self._operand())

    def _operand(self) -> Node:
        if self._tokens[-2:] == ["(", "size"]:
            return Node(self._tokens.pop(), tuple(self._arguments(self._leaf)))
        return self._leaf()

    def _arguments(self, read: Callable[[], Node]) -> list[Node]:
        self._expect("(")
        arguments = [read()]
        while self._accept(","):
            arguments.append(read())
        self._expect(")")
        return arguments

    def _leaf(self) -> Node:
        return self._value() if self._tokens[-1].startswith(":") else self._path()

    def _value(self) -> Node:
        token = self._tokens.pop()
        _require(token.startswith(":"))
        if token not in self._values:
            self._values[token] = _constant(self._wire_values[token])
        return self._values[token]

    def _path(self) -> Node:
        steps: list[str | int] = [self._name()]
        while self._tokens[-1] in (".", "["):
            _require(len(steps) <= _MAX_DOCUMENT_DEPTH)
            if self._tokens.pop() == ".":
                steps.append(self._name())
            else:
                index = self._tokens.pop()
                _require(re.fullmatch("[0-9]{1,10}", index))
                steps.append(int(index))
                self._expect("]")
        return Node("path", tuple(steps))

    def _name(self) -> str:
        token = self._tokens.pop()
        if not token.startswith("#"):
            _require(token.isascii() and token[:1].isalpha())
            return token
        name = self._names[token]  # one literal name, even with dots in it
        _require(isinstance(name, str))
        return str(name)

    def _accept(self, token: str) -> bool:
        found = self._tokens[-1].lower() == token
        if found:
            self._tokens.pop()
        return found

    def _expect(self, token: str) -> None:
        _require(self._accept(token))

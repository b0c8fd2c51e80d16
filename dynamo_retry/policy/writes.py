"""Says whether a request may be sent again when its first attempt may have been applied.

- A wrong "resend" counts twice, so every verdict but UNSAFE needs proof, and what cannot be read is UNSAFE.
- A verdict assumes that no other writer touches the item between the attempts.
- Nothing here raises, and the work is linear in the size of the request.
"""

from __future__ import annotations

import enum
import re
from collections.abc import Mapping
from typing import Any

from dynamo_retry.policy import operations
from dynamo_retry.policy.expressions import Action, Node, Path, read_condition, read_update
from dynamo_retry.policy.guards import guards_item, guards_update
from dynamo_retry.policy.operations import BATCH_WRITE_ITEM, PUT_ITEM, UPDATE_ITEM, Operation


class Safety(enum.Enum):
    """What a second copy of a request would do."""

    READ = "read"  # changes nothing
    TOKEN = "token"  # carries an idempotency token
    REPEATABLE = "repeatable"  # unconditional, and twice equals once, in the item and in the values returned
    CONDITIONAL = "conditional"  # repeatable, but a resend may fail its condition against the first attempt
    GUARDED = "guarded"  # a resend is either the first application or fails (on the control plane: or is harmless)
    UNSAFE = "unsafe"


# A parameter that DynamoDB adds later could change what a write does.
_ITEM_PARAMETERS = frozenset(
    {
        "AttributeUpdates",
        "ConditionExpression",
        "ConditionalOperator",
        "Expected",
        "ExpressionAttributeNames",
        "ExpressionAttributeValues",
        "Item",
        "Key",
        "ReturnConsumedCapacity",
        "ReturnItemCollectionMetrics",
        "ReturnValues",
        "ReturnValuesOnConditionCheckFailure",
        "TableName",
        "UpdateExpression",
    }
)


def is_read(name: str, params: Mapping[str, Any]) -> bool:
    """Whether the call changes nothing. Cheap enough for every call, and `params` need not be validated yet."""
    operation = operations.named(name)
    if operation.reads is not None:
        return operation.reads
    try:
        entries = params[operation.entries] if operation.entries else [params]
        # Not any iterable: reading the caller's generator would use it up.
        return isinstance(entries, (list, tuple)) and {_selects(entry["Statement"]) for entry in entries} == {True}
    except (LookupError, TypeError):
        return False


def analyse(operation: str, request: Mapping[str, Any]) -> Safety:
    """The verdict on a request, given as the JSON that went over the wire."""
    try:
        return _analyse(operations.named(operation), request)
    except Exception:  # malformed JSON can trip any step, and the answer is always the same
        return Safety.UNSAFE


def _analyse(operation: Operation, request: Mapping[str, Any]) -> Safety:
    if is_read(operation.name, request):
        return Safety.READ
    if operation.action:
        return _item_write(operation, request)
    if operation is BATCH_WRITE_ITEM:
        kinds = {kind for entries in request["RequestItems"].values() for entry in entries for kind in entry}
        return Safety.REPEATABLE if kinds <= {"PutRequest", "DeleteRequest"} else Safety.UNSAFE
    if operation.token:
        token = request.get(operation.token)
        return Safety.TOKEN if token and isinstance(token, str) else Safety.UNSAFE
    return Safety.GUARDED if operation.names_its_goal else Safety.UNSAFE


def _selects(statement: str) -> bool:
    """Only a leading SELECT proves a read: a statement that starts with FROM can be a write."""
    for token in re.finditer(r"\s+|--[^\r\n]*\r?\n|/\*.*?\*/|(\w+|.)", statement, re.ASCII | re.DOTALL):
        if token[1]:
            return token[1].upper() == "SELECT"
        if token[0].startswith("/*") and "/*" in token[0][2:]:
            break  # where it ends depends on whether comments nest
    return False


def _item_write(operation: Operation, request: Mapping[str, Any]) -> Safety:
    attributes = request["Item" if operation is PUT_ITEM else "Key"]
    if not isinstance(attributes, Mapping) or not _ITEM_PARAMETERS.issuperset(request):
        return Safety.UNSAFE
    condition = read_condition(request)
    if operation is UPDATE_ITEM:
        actions = read_update(request)
        targets = _Targets(actions)
        guarded = condition and guards_update(condition, attributes, actions)
        repeats = all(_repeats(action, targets, attributes) for action in actions)
    else:
        guarded = condition and guards_item(condition, attributes if operation is PUT_ITEM else {})
        repeats = True
    if guarded:
        return Safety.GUARDED
    # UPDATED_NEW returns the attributes that the update names, whether or not their values changed.
    if not repeats or request.get("ReturnValues", "NONE") not in ("NONE", "ALL_NEW", "UPDATED_NEW"):
        return Safety.UNSAFE
    return Safety.CONDITIONAL if condition else Safety.REPEATABLE


class _Targets:
    """The paths that an update writes. Like DynamoDB, refuses two that overlap."""

    def __init__(self, actions: list[Action]) -> None:
        self._paths = {path for path, _ in actions}
        self._parents = {path[:length] for path in self._paths for length in range(1, len(path))}
        if len(self._paths) < len(actions) or self._paths & self._parents:
            raise ValueError("overlapping paths")

    def overlap(self, path: Path) -> bool:
        return path in self._parents or any(path[: length + 1] in self._paths for length in range(len(path)))


def _repeats(action: Action, targets: _Targets, key: Mapping[str, Any]) -> bool:
    path, term = action
    if isinstance(path[-1], int):
        return False  # removing an element shifts the rest, and writing past the end appends
    if term.op == "if_not_exists" and term.args[0].args == path:
        term = term.args[1]  # the second time, it keeps what the first wrote
    return _is_stable(term, targets, key)


def _is_stable(term: Node, targets: _Targets, key: Mapping[str, Any]) -> bool:
    """Whether `term` has the same value after the update as before it."""
    if term.op in ("value", "remove", "add", "delete"):
        return True
    if term.op == "path":
        return not targets.overlap(term.args)
    if term.op == "if_not_exists" and term.args[0].args[0] in key:
        return False  # an update that creates the item writes its key too
    return all(_is_stable(argument, targets, key) for argument in term.args)

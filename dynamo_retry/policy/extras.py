"""Parameters that the library adds to a request for its own use, and whose effect it removes from the reply."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from dynamo_retry.policy.names import only_value
from dynamo_retry.policy.operations import TRANSACT_WRITE_ITEMS
from dynamo_retry.policy.request import Request, as_object

CAPACITY = "ReturnConsumedCapacity"  # what the request cost
STORED_ITEM = "ReturnValuesOnConditionCheckFailure"  # the item that failed a condition

Extras = frozenset[str]
NONE: Extras = frozenset()

_BY_INDEX = ("Table", "LocalSecondaryIndexes", "GlobalSecondaryIndexes", "VectorIndexes")


def missing(request: Request, wanted: Extras) -> Extras:
    """Those that would change the request."""
    changes = {
        CAPACITY: request.params.get(CAPACITY) != "INDEXES",
        STORED_ITEM: any(map(_withholds_item, _actions(request, request.params))),
    }
    return frozenset(name for name in wanted if changes[name])


def added_to(request: Request, extras: Extras) -> bytes:
    if extras == {CAPACITY} and CAPACITY not in request.params:  # the usual case, with no need to serialize again
        return b'{"%s": "INDEXES", %s' % (CAPACITY.encode(), request.body.lstrip()[1:])
    params = json.loads(request.body)
    if CAPACITY in extras:
        params[CAPACITY] = "INDEXES"
    for action in _actions(request, params):
        if STORED_ITEM in extras and _withholds_item(action):
            action[STORED_ITEM] = "ALL_OLD"
    return json.dumps(params).encode()


def adopted(request: Request, extras: Extras, body: bytes) -> Request:
    """The request that another handler made of ours, with the caller's own values back in place of the extras."""
    params = as_object(body)
    if not extras or params is None:
        return Request(request.operation, body)
    places = [(CAPACITY, params, request.params)] if CAPACITY in extras else []
    if STORED_ITEM in extras:
        pairs = zip(_actions(request, params), _actions(request, request.params), strict=False)
        places += [(STORED_ITEM, changed, original) for changed, original in pairs]
    for name, changed, original in places:
        changed.pop(name, None)
        changed.update({name: original[name]} if name in original else {})
    return Request(request.operation, json.dumps(params).encode())


def remove_from(reply: dict[str, Any], request: Request, extras: Extras) -> None:
    """Makes a parsed reply or error what it would have been without them."""
    if CAPACITY in extras and request.params.get(CAPACITY) == "TOTAL":
        for part in consumed(reply):
            for name in _BY_INDEX:
                part.pop(name, None)
    elif CAPACITY in extras:
        reply.pop("ConsumedCapacity", None)
    if STORED_ITEM in extras:
        for action, verdict in zip(
            _actions(request, request.params), reply.get("CancellationReasons", [reply]), strict=False
        ):
            if _withholds_item(action):
                verdict.pop("Item", None)


def consumed(reply: Mapping[str, Any]) -> list[dict[str, Any]]:
    """A reply's ConsumedCapacity, with one part for each table."""
    reported = reply.get("ConsumedCapacity") or []
    return reported if isinstance(reported, list) else [reported]


def _actions(request: Request, params: Mapping[str, Any]) -> Iterator[Any]:
    """The parts of the request that can have a condition."""
    if request.operation is TRANSACT_WRITE_ITEMS:
        yield from map(only_value, params.get("TransactItems", ()))
    elif request.operation.action:
        yield params


def _withholds_item(action: Mapping[str, Any]) -> bool:
    return ("ConditionExpression" in action or "Expected" in action) and action.get(STORED_ITEM) != "ALL_OLD"

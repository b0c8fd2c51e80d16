"""A single-item write as a one-item transaction, and its reply as if it had not been one. All of it is wire JSON."""

import json
import uuid
from collections.abc import Mapping
from typing import Any

from dynamo_retry.policy.classification import CANCELLED, ENTRY_ERRORS
from dynamo_retry.policy.operations import TRANSACT_WRITE_ITEMS, UPDATE_ITEM
from dynamo_retry.policy.request import Request

_TOP_LEVEL = {"ReturnConsumedCapacity", "ReturnItemCollectionMetrics"}
_IN_ACTION = {
    "TableName",
    "Item",
    "Key",
    "UpdateExpression",
    "ConditionExpression",
    "ExpressionAttributeNames",
    "ExpressionAttributeValues",
    "ReturnValuesOnConditionCheckFailure",
}


def obstacle(request: Request) -> str | None:
    """What in a single-item write, if anything, a transaction cannot express."""
    for name, value in request.params.items():
        if name not in _TOP_LEVEL and name not in _IN_ACTION and (name, value) != ("ReturnValues", "NONE"):
            return name
    lacks_expression = request.operation is UPDATE_ITEM and "UpdateExpression" not in request.params
    return "no UpdateExpression" if lacks_expression else None


def as_transaction(request: Request) -> Request:
    params = request.params
    transaction = {
        "TransactItems": [{request.operation.action: {name: params[name] for name in params if name in _IN_ACTION}}],
        "ClientRequestToken": str(uuid.uuid4()),
        **{name: params[name] for name in params if name in _TOP_LEVEL},
    }
    return Request(TRANSACT_WRITE_ITEMS, json.dumps(transaction).encode(), transaction)


def as_single_result(reply: Mapping[str, Any], *, with_capacity: bool) -> dict[str, Any]:
    result = {}
    if with_capacity and reply.get("ConsumedCapacity"):
        result["ConsumedCapacity"] = _totals_only(reply["ConsumedCapacity"][0])
    for metrics in (reply.get("ItemCollectionMetrics") or {}).values():
        if metrics:
            result["ItemCollectionMetrics"] = metrics[0]
    return result


def as_single_error(reply: Mapping[str, Any]) -> dict[str, Any] | None:
    """The error that the plain write would have had, if the reply is a cancellation."""
    namespace, separator, code = str(reply.get("__type")).rpartition("#")
    reasons = reply.get("CancellationReasons")
    if code != CANCELLED or not isinstance(reasons, list) or not reasons or not isinstance(reasons[0], dict):
        return None
    reason = reasons[0]
    if reason.get("Code") in (None, "None"):
        return None
    name = ENTRY_ERRORS.get(str(reason.get("Code")), f"{reason.get('Code')}Exception")
    error = {"__type": f"{namespace}{separator}{name}", "message": reason.get("Message", "")}
    return error | ({"Item": reason["Item"]} if reason.get("Item") else {})


def _totals_only(capacity: Mapping[str, Any]) -> dict[str, Any]:
    """Only a transaction splits its units into reads and writes."""
    return {
        name: _totals_only(value) if isinstance(value, Mapping) else value
        for name, value in capacity.items()
        if isinstance(value, Mapping) or name not in ("ReadCapacityUnits", "WriteCapacityUnits")
    }

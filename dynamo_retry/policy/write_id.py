"""WRITE_ID: a resend that failed its condition against the call's own first attempt is a success."""

from collections.abc import Mapping
from typing import Any

from dynamo_retry.policy.classification import CONDITION_FAILED, Failure
from dynamo_retry.policy.entries import write_units
from dynamo_retry.policy.expressions import Node, Path, read_update, read_value
from dynamo_retry.policy.extras import CAPACITY
from dynamo_retry.policy.operations import PUT_ITEM, UPDATE_ITEM
from dynamo_retry.policy.request import Request


def can_carry(request: Request) -> bool:
    """Whether a write id could settle this write. Old values cannot be recovered from the stored item."""
    returns_old = request.params.get("ReturnValues") in ("ALL_OLD", "UPDATED_OLD")
    return request.operation in (PUT_ITEM, UPDATE_ITEM) and not returns_old


def confirmed_reply(request: Request, attribute: str, failure: Failure) -> dict[str, Any] | None:
    """The reply that the first attempt must have had, if the stored item has the id that this write sets."""
    stored = next(iter(failure.stored_items), None)
    if failure.code != CONDITION_FAILED or not stored or attribute not in stored or not can_carry(request):
        return None
    try:
        return _reply(request, attribute, stored, failure.response["Item"])
    except Exception:  # as in the write analysis, what cannot be read proves nothing
        return None


def _reply(
    request: Request, attribute: str, stored: Mapping[str, Any], parsed: Mapping[str, Any]
) -> dict[str, Any] | None:
    """`stored` is the item as JSON, and `parsed` the same as botocore gives it to the caller."""
    params, value = request.params, read_value(stored[attribute])
    actions = read_update(params)
    if request.operation is PUT_ITEM:
        ours = read_value(params["Item"][attribute]) == value
    else:
        ours = ((attribute,), Node("value", (value,))) in actions
    if not ours or value.type in ("NULL", "BOOL"):  # those cannot be unique, and libraries write them for "unset"
        return None
    reply: dict[str, Any] = {}
    if params.get("ReturnValues") == "ALL_NEW":
        reply["Attributes"] = dict(parsed)
    elif params.get("ReturnValues") == "UPDATED_NEW":
        reply["Attributes"] = _projected(parsed, [path for path, term in actions if term.op != "remove"])
    if params.get(CAPACITY, "NONE") != "NONE":
        reply["ConsumedCapacity"] = {"TableName": params["TableName"], "CapacityUnits": float(write_units(stored))}
    return reply


def _projected(members: Mapping[Any, Any], paths: list[Path]) -> dict[Any, Any]:
    """Only the parts of an item, a map or a list that these paths lead to."""
    kept = {}
    for step, value in members.items():
        inner = [path[1:] for path in paths if path[0] == step]
        if () in inner:
            kept[step] = value
        elif inner and "M" in value:
            kept[step] = {"M": _projected(value["M"], inner)}
        elif inner:
            kept[step] = {"L": list(_projected(dict(enumerate(value["L"])), inner).values())}
    return kept

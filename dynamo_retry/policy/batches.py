"""A batch over several rounds: what is left to send, and one response made of all the replies.

Replies are as botocore parses them, before the resource layer converts their values. Each is absorbed once and never
copied again, so the cost is linear in what is sent and received.
"""

import base64
import json
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, NamedTuple

from dynamo_retry.policy.classification import ENTRY_ERRORS, THROUGHPUT_EXCEEDED, Failure, Kind, entry_kind
from dynamo_retry.policy.entries import Entry, entries_of
from dynamo_retry.policy.extras import consumed
from dynamo_retry.policy.names import short_name
from dynamo_retry.policy.operations import Shape
from dynamo_retry.policy.request import Request

_SIZE_LIMITED = 900_000  # a reply this large may have been cut at the 1 MB that one partition returns
_NO_RESULT = {"Code": "InternalServerError", "Message": "The reply had no result for this statement"}


class Round(NamedTuple):
    """What one reply did for a batch."""

    progressed: bool
    failure: Failure | None  # why something is left; None if nothing is, or if only the reply's size was in the way
    throttled: list[Entry]


def may_be_unfinished(request: Request, reply: Mapping[str, Any]) -> bool:
    if member := request.operation.remainder:
        return bool(reply.get(member))
    return request.operation.shape is Shape.BATCH and any("Error" in result for result in reply.get("Responses", ()))


def start(request: Request) -> "Batch":
    return ItemBatch(request) if request.operation.remainder else StatementBatch(request)


class Batch(ABC):
    """The entries that are left, and the replies so far."""

    total: int  # entries

    def __init__(self, request: Request) -> None:
        self._operation, self._reads = request.operation, request.reads
        self._params = dict(request.params)  # narrowed, round by round, to what is left
        self.progressed = False
        self._merged: dict[str, Any] = {}
        self._capacity: dict[str, dict[str, Any]] = {}

    @property
    @abstractmethod
    def left(self) -> int:
        """The number of entries still to send."""

    @abstractmethod
    def absorb(self, reply: Mapping[str, Any], size: int) -> Round: ...

    def remainder(self) -> Request:
        body = json.dumps(self._params, default=lambda blob: base64.b64encode(blob).decode())
        return Request(self._operation, body.encode())

    def response(self) -> dict[str, Any]:
        return self._merged | ({"ConsumedCapacity": list(self._capacity.values())} if self._capacity else {})

    def _add_capacity(self, reply: Mapping[str, Any]) -> None:
        for used in consumed(reply):
            _add_numbers(self._capacity.setdefault(used.get("TableName", ""), {}), used)


class ItemBatch(Batch):
    """BatchWriteItem or BatchGetItem."""

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self._tables: dict[str, Any] = self._params.get("RequestItems", {})
        self._spellings = {short_name(table): table for table in self._tables}
        self.total = self.left
        if request.reads:
            self._merged["Responses"] = {}

    @property
    def left(self) -> int:
        return sum(len(_entries(part)) for part in self._params.get("RequestItems", {}).values())

    def absorb(self, reply: Mapping[str, Any], size: int) -> Round:
        before = self.left
        self._add_capacity(reply)
        for member in ("Responses", "ItemCollectionMetrics"):
            if member in reply:
                merged = self._merged.setdefault(member, {})
                for table, rows in reply[member].items():
                    merged.setdefault(self._spelled(table), []).extend(rows)
        remainder = {}
        for name, part in reply.get(str(self._operation.remainder), {}).items():
            if _entries(part):
                table = self._spelled(name)
                # A read keeps the caller's own projection and consistency.
                remainder[table] = part if isinstance(part, list) else self._tables.get(table, {}) | part
        self._params["RequestItems"] = remainder
        progressed = self.left < before
        self.progressed |= progressed
        if not remainder or (progressed and self._reads and size >= _SIZE_LIMITED):
            return Round(progressed, None, [])
        return Round(progressed, Failure(Kind.THROTTLE, THROUGHPUT_EXCEEDED), self.remainder().entries)

    def _spelled(self, table: str) -> str:
        """As the caller did: resending an ARN's entries under a bare name could reach another account's table."""
        return table if table in self._tables else self._spellings.get(short_name(table), table)


class StatementBatch(Batch):
    """BatchExecuteStatement, whose failures stay in their places."""

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self._worth_resending = [Kind.THROTTLE, Kind.CONFLICT, *([Kind.TRANSIENT] if request.reads else [])]
        self._places = list(range(len(self._params.get("Statements", ()))))
        self._results: list[dict[str, Any]] = [{} for _ in self._places]
        self._merged["Responses"] = self._results
        self.total = self.left

    @property
    def left(self) -> int:
        return len(self._places)

    def absorb(self, reply: Mapping[str, Any], size: int) -> Round:
        self._add_capacity(reply)
        before, again = self.left, []
        results = iter(reply.get("Responses", ()))
        for place, statement in zip(self._places, self._params["Statements"], strict=True):
            result = self._results[place] = next(results, {"Error": dict(_NO_RESULT)})
            code = result.get("Error", {}).get("Code")
            if (kind := entry_kind(code)) in self._worth_resending:
                again.append((place, statement, kind, code))
        self._places = [place for place, *_ in again]
        self._params["Statements"] = [statement for _, statement, *_ in again]
        progressed = self.left < before
        self.progressed |= progressed
        codes = {kind: code for *_, kind, code in again}
        failure = next(
            (Failure(kind, ENTRY_ERRORS[codes[kind]]) for kind in self._worth_resending if kind in codes), None
        )
        throttled = [statement for _, statement, kind, _ in again if kind is Kind.THROTTLE]
        return Round(progressed, failure, entries_of(self._operation, {"Statements": throttled}, self._reads))

    def response_in_doubt(self, message: str) -> dict[str, Any]:
        """What is left was sent again and may have been applied, so "throttled" would no longer be true of it."""
        error = {"Error": {"Code": "InternalServerError", "Message": message}}
        results = [result | error if place in self._places else result for place, result in enumerate(self._results)]
        return self.response() | {"Responses": results}


def _entries(part: Any) -> list[Any]:
    return part if isinstance(part, list) else part.get("Keys", [])


def _add_numbers(total: dict[str, Any], more: Mapping[str, Any]) -> None:
    for name, value in more.items():
        if isinstance(value, Mapping):
            _add_numbers(total.setdefault(name, {}), value)
        else:
            total[name] = total.get(name, 0) + value if isinstance(value, (int, float)) else value

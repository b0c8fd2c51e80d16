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
from dynamo_retry.policy.names import short_name

REMAINDERS = {"BatchWriteItem": "UnprocessedItems", "BatchGetItem": "UnprocessedKeys"}
OPERATIONS = frozenset({*REMAINDERS, "BatchExecuteStatement"})

_SIZE_LIMITED = 900_000  # a reply this large may have been cut at the 1 MB that one partition returns
_NO_RESULT = {"Code": "InternalServerError", "Message": "The reply had no result for this statement"}


class Round(NamedTuple):
    progressed: bool
    failure: Failure | None  # why something is left; None if nothing is, or if only the reply's size was in the way
    throttled: Mapping[str, Any]  # the entries that were refused for want of capacity, shaped like a request


def may_be_unfinished(operation: str, reply: Mapping[str, Any]) -> bool:
    if operation in REMAINDERS:
        return bool(reply.get(REMAINDERS[operation]))
    return any("Error" in result for result in reply.get("Responses", ()))


def start(operation: str, body: bytes, reads: bool) -> "Batch":
    return ItemBatch(operation, body) if operation in REMAINDERS else StatementBatch(body, reads)


class Batch(ABC):
    total: int  # entries

    def __init__(self, body: bytes) -> None:
        self.request: dict[str, Any] = json.loads(body)  # narrowed, round by round, to what is left
        self.progressed = False
        self._merged: dict[str, Any] = {}
        self._capacity: dict[str, dict[str, Any]] = {}

    @property
    @abstractmethod
    def left(self) -> int:
        """The number of entries still to send."""

    @abstractmethod
    def absorb(self, reply: Mapping[str, Any], size: int) -> Round: ...

    def body(self) -> bytes:
        return json.dumps(self.request, default=lambda blob: base64.b64encode(blob).decode()).encode()

    def response(self) -> dict[str, Any]:
        return self._merged | ({"ConsumedCapacity": list(self._capacity.values())} if self._capacity else {})

    def _add_capacity(self, reply: Mapping[str, Any]) -> None:
        for used in reply.get("ConsumedCapacity", ()):
            _add_numbers(self._capacity.setdefault(used.get("TableName", ""), {}), used)


class ItemBatch(Batch):
    """BatchWriteItem or BatchGetItem."""

    def __init__(self, operation: str, body: bytes) -> None:
        super().__init__(body)
        self.member = REMAINDERS[operation]
        self._tables: dict[str, Any] = self.request.get("RequestItems", {})
        self._spellings = {short_name(table): table for table in self._tables}
        self.total = self.left
        if operation == "BatchGetItem":
            self._merged["Responses"] = {}

    @property
    def left(self) -> int:
        return sum(len(_entries(part)) for part in self.request.get("RequestItems", {}).values())

    def absorb(self, reply: Mapping[str, Any], size: int) -> Round:
        before = self.left
        self._add_capacity(reply)
        for member in ("Responses", "ItemCollectionMetrics"):
            if member in reply:
                merged = self._merged.setdefault(member, {})
                for table, rows in reply[member].items():
                    merged.setdefault(self._spelled(table), []).extend(rows)
        remainder = {}
        for name, part in reply.get(self.member, {}).items():
            if _entries(part):
                table = self._spelled(name)
                # A read keeps the caller's own projection and consistency.
                remainder[table] = part if isinstance(part, list) else self._tables.get(table, {}) | part
        self.request["RequestItems"] = remainder
        progressed = self.left < before
        self.progressed |= progressed
        if not remainder or (progressed and self.member == "UnprocessedKeys" and size >= _SIZE_LIMITED):
            return Round(progressed, None, {})
        return Round(progressed, Failure(Kind.THROTTLE, THROUGHPUT_EXCEEDED), self.request)

    def _spelled(self, table: str) -> str:
        """As the caller did: resending an ARN's entries under a bare name could reach another account's table."""
        return table if table in self._tables else self._spellings.get(short_name(table), table)


class StatementBatch(Batch):
    """BatchExecuteStatement, whose failures stay in their places."""

    def __init__(self, body: bytes, reads: bool) -> None:
        super().__init__(body)
        self._worth_resending = [Kind.THROTTLE, Kind.CONFLICT, *([Kind.TRANSIENT] if reads else [])]
        self._places = list(range(len(self.request.get("Statements", ()))))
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
        for place, statement in zip(self._places, self.request["Statements"], strict=True):
            result = self._results[place] = next(results, {"Error": dict(_NO_RESULT)})
            code = result.get("Error", {}).get("Code")
            if (kind := entry_kind(code)) in self._worth_resending:
                again.append((place, statement, kind, code))
        self._places = [place for place, *_ in again]
        self.request["Statements"] = [statement for _, statement, *_ in again]
        progressed = self.left < before
        self.progressed |= progressed
        codes = {kind: code for *_, kind, code in again}
        failure = next(
            (Failure(kind, ENTRY_ERRORS[codes[kind]]) for kind in self._worth_resending if kind in codes), None
        )
        throttled = [statement for _, statement, kind, _ in again if kind is Kind.THROTTLE]
        return Round(progressed, failure, {"Statements": throttled})

    def mark_unknown(self, message: str) -> None:
        """What is left was sent again and may have been applied, so "throttled" would no longer be true of it."""
        for place in self._places:
            self._results[place] = self._results[place] | {"Error": {"Code": "InternalServerError", "Message": message}}


def _entries(part: Any) -> list[Any]:
    return part if isinstance(part, list) else part.get("Keys", [])


def _add_numbers(total: dict[str, Any], more: Mapping[str, Any]) -> None:
    for name, value in more.items():
        if isinstance(value, Mapping):
            _add_numbers(total.setdefault(name, {}), value)
        else:
            total[name] = total.get(name, 0) + value if isinstance(value, (int, float)) else value

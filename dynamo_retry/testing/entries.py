"""A request taken apart into the reads and writes that it asks for."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from dynamo_retry.testing.wire import Json, ServiceError

BATCHES = frozenset({"BatchWriteItem", "BatchGetItem", "BatchExecuteStatement"})
TRANSACTIONS = frozenset({"TransactWriteItems", "TransactGetItems", "ExecuteTransaction"})

_SOURCE = re.compile(r'\b(?:FROM|INTO|UPDATE)\s+("[^"]+"|[\w-]+)(?:\.("[^"]+"|[\w-]+))?', re.IGNORECASE)
_EQUALITY = re.compile(r"(#?\w+)\s*=\s*(:\w+)")


@dataclass(frozen=True)
class Entry:
    table: str  # as the caller spelled it: a name or an ARN
    action: str  # Put, Update, Delete, ConditionCheck, Get, Query, Scan or Statement
    params: Json
    index: str | None = None

    @property
    def verb(self) -> str:
        """A statement's first word."""
        return str(self.params.get("Statement", "")).lstrip()[:6].upper()

    @property
    def write(self) -> bool:
        return self.action not in ("Get", "Query", "Scan") and self.verb != "SELECT"

    @property
    def attributes(self) -> Json:
        """The item or key that the request names, if it names one."""
        return self.params.get("Item") or self.params.get("Key") or {}

    def pinned(self, name: str) -> Json | None:
        """The one value that the request allows this attribute, as far as can be told."""
        params = self.params
        if self.action == "Statement":
            pattern = rf"""(?<!\w){re.escape(name)}["']?\s*[=:]\s*(?:(\?)|'([^']*)'|(-?[\d.]+))"""
            if not (found := re.search(pattern, params["Statement"])):
                return None
            if found[1]:
                rest = params.get("Parameters", [])[params["Statement"].count("?", 0, found.start()) :]
                return rest[0] if rest else None
            return {"N": found[3]} if found[3] else {"S": found[2]}
        for path, placeholder in _EQUALITY.findall(params.get("KeyConditionExpression", "")):
            if params.get("ExpressionAttributeNames", {}).get(path, path) == name:
                return params.get("ExpressionAttributeValues", {}).get(placeholder) or None
        legacy = params.get("KeyConditions", {}).get(name, {}).get("AttributeValueList")
        return legacy[0] if legacy else self.attributes.get(name)


def table_name(name_or_arn: str) -> str:
    return name_or_arn.rpartition(":table/")[2].partition("/")[0]


def tables_named(body: Json, entries: list[Entry]) -> list[str]:
    spelled = [entry.table for entry in entries]
    spelled += [body[name] for name in ("TableName", "StreamArn", "ShardIterator", "ResourceArn") if name in body]
    return [table_name(str(name)) for name in spelled]


def entries_of(operation: str, body: Json) -> list[Entry]:
    """Empty for an operation that touches no items."""
    try:
        return list(_entries(operation, body))
    except (AttributeError, KeyError, TypeError) as error:
        raise ServiceError("ValidationException", f"Malformed {operation} request: {error!r}") from error


def _entries(operation: str, body: Json) -> Iterator[Entry]:
    if operation in ("PutItem", "UpdateItem", "DeleteItem", "GetItem", "Query", "Scan"):
        yield Entry(body["TableName"], operation.removesuffix("Item"), body, body.get("IndexName"))
    elif operation == "BatchWriteItem":
        for table, requests in body["RequestItems"].items():
            for request in requests:
                yield from (Entry(table, kind.removesuffix("Request"), params) for kind, params in request.items())
    elif operation == "BatchGetItem":
        for table, request in body["RequestItems"].items():
            consistent = request.get("ConsistentRead", False)
            yield from (Entry(table, "Get", {"Key": key, "ConsistentRead": consistent}) for key in request["Keys"])
    elif operation in ("TransactWriteItems", "TransactGetItems"):
        for item in body["TransactItems"]:
            yield from (Entry(params["TableName"], kind, params) for kind, params in item.items())
    elif operation == "ExecuteStatement":
        yield _statement(body)
    elif operation == "BatchExecuteStatement":
        yield from map(_statement, body["Statements"])
    elif operation == "ExecuteTransaction":
        yield from map(_statement, body["TransactStatements"])


def _statement(params: Json) -> Entry:
    found = _SOURCE.search(params["Statement"])
    table, index = (part.strip('"') for part in found.groups("")) if found else ("", "")
    return Entry(table, "Statement", params, index or None)

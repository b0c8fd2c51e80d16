"""Names of tables and indexes, as requests, ARNs and statements spell them."""

import re
from collections.abc import Mapping
from typing import Any

from dynamo_retry.policy.operations import Operation

# Anchored, and never reaching past a quote or a comment, so that nothing but a table's name can match.
_STATEMENT = (
    r"""(?is)\s*(?:UPDATE|INSERT\s+INTO|DELETE\s+FROM|(?:SELECT\b(?:"[^"]*"|[^'"/`-])*?\b)?FROM)\b\s*"""
    r"""(?:"([\w.:/-]+)"|(\w+))(?:\."?([\w.-]+))?"""
)


def split_resource(resource: str) -> tuple[str | None, str | None]:
    """The table and index in an ARN."""
    parts = resource.partition(":table/")[2].split("/")
    return parts[0] or None, parts[2] if len(parts) > 2 and parts[1] == "index" else None


def short_name(table: str) -> str:
    return (split_resource(table)[0] or table) if ":" in table else table


def statement_target(statement: Mapping[str, Any]) -> tuple[str, str | None]:
    match = re.match(_STATEMENT, str(statement.get("Statement")))
    return (match[1] or match[2], match[3]) if match else ("", None)


def tables_of(operation: Operation, params: Mapping[str, Any]) -> tuple[tuple[str, ...], str | None]:
    """The tables that a request names, as it spells them, and the index of the first."""
    if "TableName" in params:
        return (str(params["TableName"]),), params.get("IndexName")
    parts = params.get(operation.entries) or () if operation.entries else [params]
    if operation.reads is None:
        targets = [statement_target(statement) for statement in parts]
        return tuple(dict.fromkeys(table for table, _ in targets if table)), targets[0][1] if targets else None
    if operation.remainder:
        return tuple(map(str, parts)), None
    if operation.entries:
        return tuple(dict.fromkeys(str(only_value(action).get("TableName", "")) for action in parts)), None
    # A stream's ARN has its table's name, and so does a shard iterator, which starts with that ARN.
    table = split_resource(str(params.get("StreamArn") or params.get("ShardIterator")))[0]
    return (table,) if table else (), None


def only_value(wrapper: Mapping[str, Any]) -> Mapping[str, Any]:
    """What is inside `{"Put": ...}` or `{"DeleteRequest": ...}`."""
    return next(iter(wrapper.values()), None) or {}


def printable(text: str) -> str:
    """Text from a caller or a server, made safe for one line of a log or a terminal."""
    return text if text.isprintable() else text.encode("unicode_escape").decode()

"""Names of tables and indexes, as requests, ARNs and statements spell them."""

import re
from collections.abc import Mapping
from typing import Any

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


def target(request: Mapping[str, Any]) -> tuple[str, str | None]:
    """The table and index that a call is counted under: the first that it names, if any."""
    if table := request.get("TableName"):
        return short_name(str(table)), request.get("IndexName")
    if tables := request.get("RequestItems"):
        return short_name(str(next(iter(tables)))), None
    # Not [0]: without parameter validation, these may be generators, and spent by now.
    if actions := request.get("TransactItems"):
        action: Any = next(iter(actions), {})
        return target(next(iter(action.values()), {}))
    statement: Any = next(iter(request.get("Statements") or request.get("TransactStatements") or [request]), {})
    table, index = statement_target(statement) if "Statement" in statement else ("", None)
    return short_name(table), index


def printable(text: str) -> str:
    """Text from a caller or a server, made safe for one line of a log or a terminal."""
    return text if text.isprintable() else text.encode("unicode_escape").decode()

"""One request, as it goes over the wire."""

import json
from collections.abc import Mapping
from typing import Any

from dynamo_retry.policy import names, writes
from dynamo_retry.policy.entries import Entry, entries_of
from dynamo_retry.policy.operations import Operation


class Request:
    """An operation and its body, which never change. A batch's remainder, or a write as a transaction, is a new one.

    All else is worked out from the body on first use, so a healthy call parses nothing. (`cached_property` would take
    one lock for all calls before Python 3.12.)
    """

    _params: Mapping[str, Any] | None = None
    _entries: list[Entry] | None = None
    _safety: writes.Safety | None = None

    def __init__(self, operation: Operation, body: bytes, params: Mapping[str, Any] | None = None) -> None:
        """`params` saves parsing the body. They are not kept, since the caller may go on to change them."""
        self.operation, self.body = operation, body
        if params is None:
            params = self.params
        self.reads = writes.is_read(operation.name, params) if operation.reads is None else operation.reads
        self.tables, self.index = names.tables_of(operation, params)
        self.table = names.short_name(self.tables[0]) if self.tables else ""
        self.row = self.table, self.index, operation.name  # what it is counted and timed under

    @property
    def params(self) -> Mapping[str, Any]:
        if self._params is None:
            self._params = as_object(self.body) or {}
        return self._params

    @property
    def entries(self) -> list[Entry]:
        if self._entries is None:
            self._entries = entries_of(self.operation, self.params, self.reads)
        return self._entries

    @property
    def safety(self) -> writes.Safety:
        if self._safety is None:
            self._safety = writes.Safety.READ if self.reads else writes.analyse(self.operation.name, self.params)
        return self._safety

    @property
    def only_table(self) -> str | None:
        """None if it names several."""
        return self.table if len(self.tables) == 1 else None

    @property
    def has_token(self) -> bool:
        return self.operation.token is not None and self.operation.token in self.params


def as_object(body: bytes) -> dict[str, Any] | None:
    """None unless the body is a JSON object."""
    try:
        value = json.loads(body.decode())
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None

"""One request on its way to a reply. A fault decides whether it reaches the service."""

import json
from collections.abc import Mapping

from dynamo_retry.testing.entries import Entry, entries_of, tables_named
from dynamo_retry.testing.service import Cut, Service
from dynamo_retry.testing.wire import Json, Reply, ServiceError, json_reply


class Exchange:
    def __init__(self, service: Service, operation: str, raw: bytes) -> None:
        self.service = service
        self.operation = operation
        self.outcome = "ok"
        self.body: Json = {}
        self.entries: list[Entry] = []
        self._malformed: ServiceError | None = None
        try:
            self.body = {**json.loads(raw)}
            self.entries = entries_of(operation, self.body)
        except (ValueError, TypeError):
            self._malformed = ServiceError("SerializationException", "The request body is not a JSON object")
        except ServiceError as error:
            self._malformed = error

    @property
    def tables(self) -> list[str]:
        return tables_named(self.body, self.entries)

    def apply(self, cut: Cut | None = None) -> Reply:
        if self._malformed:
            return self.error(self._malformed)
        refused = self.service.counts.refused
        try:
            result = self.service.run(self.operation, self.body, self.entries, cut)
        except ServiceError as error:
            return self.error(error)
        if self.service.counts.refused > refused or result.get("UnprocessedKeys"):
            self.outcome = "partial"
        return json_reply(result)

    def error(self, error: ServiceError, headers: Mapping[str, str] | None = None) -> Reply:
        self.outcome = error.code
        return error.reply(headers)

"""The only code that knows moto. Not thread-safe.

Each store has backends of its own, outside moto's registry, so `mock_aws` neither sees nor resets them. The handlers
are called directly, since moto's HTTP layer costs several times what they do.
"""

import base64
import copy
import json
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from botocore import xform_name
from moto.core.exceptions import JsonRESTError, ServiceException
from moto.core.responses import ActionResult
from moto.dynamodb.models import DynamoDBBackend
from moto.dynamodb.models.dynamo_type import DynamoType, Item
from moto.dynamodb.models.table import Table
from moto.dynamodb.responses import DynamoHandler
from moto.dynamodbstreams.models import DynamoDBStreamsBackend
from moto.dynamodbstreams.responses import DynamoDBStreamsHandler

from dynamo_retry.testing.entries import Entry
from dynamo_retry.testing.wire import ACCOUNT, REGION, Json, ServiceError, invalid

Key = tuple[DynamoType, DynamoType | None]

_STREAMS = frozenset({"DescribeStream", "GetRecords", "GetShardIterator", "ListStreams"})


class _Direct:
    """Stands in for what a handler would learn from an HTTP request."""

    def prepare(self, backend: Any, operation: str, params: Json) -> None:
        self.own_backend, self.operation = backend, operation
        self.body = self.params = params
        self.automated_parameter_parsing = True
        self.uri_match: Json = {}
        self.response_headers: dict[str, str] = {}

    def _get_action(self) -> str:
        return self.operation

    def determine_response_protocol(self, service_model: Any) -> str:
        return "json"


class _Handler(_Direct, DynamoHandler):
    @property
    def dynamodb_backend(self) -> Any:
        return self.own_backend


class _StreamsHandler(_Direct, DynamoDBStreamsHandler):
    @property
    def backend(self) -> Any:
        return self.own_backend


class _StreamsBackend(DynamoDBStreamsBackend):
    def __init__(self, tables: DynamoDBBackend) -> None:
        super().__init__(REGION, ACCOUNT)
        self._tables = tables

    @property
    def dynamodb(self) -> DynamoDBBackend:
        return self._tables


class Store:
    def __init__(self) -> None:
        self._backend = DynamoDBBackend(REGION, ACCOUNT)
        self._streams = _StreamsBackend(self._backend)

    def call(self, operation: str, body: Json) -> Json:
        handler = _StreamsHandler() if operation in _STREAMS else _Handler()
        action = getattr(handler, xform_name(operation), None) if operation else None
        if action is None:
            raise ServiceError("UnknownOperationException", f"FakeDynamoDB does not implement {operation!r}")
        handler.prepare(self._streams if operation in _STREAMS else self._backend, operation, decoded(body))
        try:
            result = action()
        except JsonRESTError as error:
            members = json.loads(error.description)
            code = members.pop("__type").rpartition("#")[2]
            message = members.pop("message", None) or members.pop("Message", "")
            raise ServiceError(code, message, members, error.code) from None
        except ServiceException as error:
            raise ServiceError(error.code, error.message) from None
        if operation.endswith(("Item", "Items", "Query", "Scan")):
            document: Json = _encoded(result.result) or {}  # moto's serialiser is slow on items
        else:
            document = json.loads(handler.serialized(result or ActionResult({}))[2] or "{}")
        document.pop("ConsumedCapacity", None)  # moto's are constants
        return document

    def table(self, name_or_arn: str) -> Table:
        try:
            return self._backend.get_table(name_or_arn)
        except JsonRESTError:
            raise ServiceError("ResourceNotFoundException", "Requested resource not found") from None

    def key(self, entry: Entry) -> Key:
        table = self.table(entry.table)
        types = {table.hash_key_attr: table.hash_key_type, table.range_key_attr: table.range_key_type}
        values = []
        for name in table.table_key_attrs:
            if types[name] not in entry.attributes.get(name, ()):
                if entry.action != "Put":
                    raise invalid("The provided key element does not match the schema")
                problem = "Type mismatch for key" if name in entry.attributes else "Missing the key"
                raise invalid(f"One or more parameter values were invalid: {problem} {name} in the item")
            values.append(DynamoType(decoded(entry.attributes[name])))
        return values[0], values[1] if len(values) > 1 else None

    def item(self, entry: Entry) -> Json | None:
        return _attributes(_get(self.table(entry.table), self.key(entry)))

    def items(self, table: str) -> list[Json]:
        return [_encoded(item.attrs) for item in self.table(table).all_items()]


class Draft(Store):
    """A scratch copy of only the items that some entries touch.

    A failed request leaves nothing behind, and a transaction is spared moto's deep copy of whole tables.
    """

    def __init__(self, parent: Store, entries: Iterable[Entry]) -> None:
        super().__init__()
        self._parent = parent
        self._before: dict[tuple[str, Key], Item | None] = {}
        for entry in entries:
            source = parent.table(entry.table)
            if source.name not in self._backend.tables:
                scratch = self._backend.tables[source.name] = copy.copy(source)
                scratch.items, scratch.stream_shard = defaultdict(dict), None
            key = parent.key(entry)
            item = self._before[source.name, key] = _get(source, key)
            if item is not None:  # only an update changes an item in place
                _set(self.table(source.name), key, copy.deepcopy(item) if entry.action == "Update" else item)

    def commit(self) -> None:
        for (name, key), old in self._before.items():
            if (new := _get(self.table(name), key)) is not old:
                table = self._parent.table(name)
                _set(table, key, new)
                if table.stream_shard is not None and _attributes(old) != _attributes(new):
                    table.stream_shard.add(old, new)


class Untracked:
    """moto lists every model it ever made, for its dashboard. Inside, that list does not grow."""

    def __enter__(self) -> None:
        self._lists = [(made, len(made)) for made in (vars(model)["instances_tracked"] for model in (Item, Table))]

    def __exit__(self, *exception: object) -> None:
        for made, length in self._lists:
            del made[length:]


def _get(table: Table, key: Key) -> Item | None:
    found: Any = table.items.get(key[0])
    item: Item | None = found if found is None or key[1] is None else found.get(key[1])
    return item


def _set(table: Table, key: Key, item: Item | None) -> None:
    holder: Any = table.items if key[1] is None else table.items[key[0]]
    last = key[0] if key[1] is None else key[1]
    if item is None:
        del holder[last]
    else:
        holder[last] = item


def _attributes(item: Item | None) -> Json | None:
    return None if item is None else _encoded(item.attrs)


def decoded(value: Any) -> Any:
    """A copy with binary values as bytes. An attribute named B is told apart by holding a dict."""
    if isinstance(value, list):
        return [decoded(member) for member in value]
    if not isinstance(value, dict):
        return value
    if isinstance(value.get("B"), str):
        return {"B": base64.b64decode(value["B"])}
    if isinstance(value.get("BS"), list) and all(isinstance(member, str) for member in value["BS"]):
        return {"BS": [base64.b64decode(member) for member in value["BS"]]}
    return {name: decoded(member) for name, member in value.items()}


def _encoded(value: Any) -> Any:
    if isinstance(value, DynamoType):
        return {value.type: _encoded(value.value)}
    if isinstance(value, dict):
        return {name: _encoded(member) for name, member in value.items() if member is not None}
    if isinstance(value, list):
        return [_encoded(member) for member in value]
    return base64.b64encode(value).decode() if isinstance(value, bytes) else value

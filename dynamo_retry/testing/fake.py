"""The object that a test holds."""

import sys
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from boto3.dynamodb.types import TypeDeserializer
from botocore.awsrequest import HeadersDict
from botocore.config import Config

from dynamo_retry import clock
from dynamo_retry.testing import checks
from dynamo_retry.testing.capacity import Limits
from dynamo_retry.testing.clients import CREDENTIALS, new_session
from dynamo_retry.testing.entries import table_name
from dynamo_retry.testing.exchange import Exchange
from dynamo_retry.testing.faults import Faults
from dynamo_retry.testing.in_process import InProcess
from dynamo_retry.testing.records import Counts, Request
from dynamo_retry.testing.server import Server
from dynamo_retry.testing.service import Service
from dynamo_retry.testing.store import decoded
from dynamo_retry.testing.wire import PROVISIONED, REGION, Json, Reply, ServiceError


class FakeDynamoDB(Faults):
    """A DynamoDB with capacity and scripted faults, in process or, with `http=True`, on a loopback port.

    It answers from the moment it is made until `close()` or the end of its `with` block. Two fakes share nothing.
    In process it wraps botocore's `URLLib3Session.send`, and `clock.skipping_waits()` skips its delays and hangs. Over
    HTTP those take real time. `seed` is for faults that have a `chance`. With `record=False`, `requests` stays empty.

    A request meets at most one fault: the earliest scripted that matches it. `applied=True` runs the request first.
    All faults but `outage` and `drop_packets` take these keywords:

    times             how often it fires: once by default, for ever with `chance` or None
    chance            the share of requests; the others go on to later faults
    operation, table  what it matches, such as operation="PutItem"
    after             matching requests that pass first, untouched by later faults too

    A committed transaction's token is remembered for 10 minutes, and a cancelled one is not used up.
    """

    _port: int | None = None  # in process, each fake has one of its own unless this is set

    def __init__(self, http: bool = False, seed: int = 0, record: bool = True) -> None:
        super().__init__(http, seed)
        self.requests: list[Request] = []
        self._record = record
        self._latency = 0.0
        self._service = Service(seed)
        self._transport = Server(self._respond) if http else InProcess(self._respond, self._port)
        self.endpoint_url = self._transport.url

    def __enter__(self) -> "FakeDynamoDB":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Stop answering. Items, requests and counts can still be read."""
        self._transport.close()

    @property
    def environ(self) -> dict[str, str]:
        """Variables that aim an unchanged program here. Another process needs `http=True`."""
        return {
            "AWS_ENDPOINT_URL": self.endpoint_url,
            # These two would win over the general one if the developer's shell had them.
            "AWS_ENDPOINT_URL_DYNAMODB": self.endpoint_url,
            "AWS_ENDPOINT_URL_DYNAMODB_STREAMS": self.endpoint_url,
            **{name.upper(): value for name, value in CREDENTIALS.items()},
            "AWS_DEFAULT_REGION": REGION,
            "AWS_REGION": REGION,
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    @property
    def counts(self) -> Counts:
        """The totals so far, as a copy."""
        with self._lock:
            return replace(self._service.counts)

    @property
    def latency(self) -> float:
        """Seconds added to every reply."""
        return self._latency

    @latency.setter
    def latency(self, seconds: float) -> None:
        checks.amount("latency", seconds)
        self._latency = seconds

    def drop_packets(self, seconds: float) -> None:
        """The connections that are open now lose every packet for so long, while new ones work."""
        checks.amount("seconds", seconds)
        if not isinstance(self._transport, Server) or sys.platform != "linux":
            raise ValueError("drop_packets() needs http=True, and Linux")
        self._transport.drop_packets(seconds)

    def session(self) -> Any:
        """A new boto3 session, with fake credentials, whose clients come here."""
        return new_session(self.endpoint_url)

    def client(self, session: Any = None, service: str = "dynamodb", **kwargs: Any) -> Any:
        """A client of a new session, or of the boto3 or botocore session given."""
        session = session or self.session()
        make = getattr(session, "client", None) or getattr(session, "create_client", None)
        if make is None:
            raise TypeError(f"session must be a boto3 or botocore session, not {session!r}")
        return make(service, **self._aim(session, kwargs))

    def resource(self, session: Any = None, **kwargs: Any) -> Any:
        session = session or self.session()
        if not hasattr(session, "resource"):
            raise TypeError(f"session must be a boto3 session, not {session!r}")
        return session.resource("dynamodb", **self._aim(session, kwargs))

    def create_table(
        self,
        name: str,
        key: str = "pk",
        sort_key: str | None = None,
        indexes: Mapping[str, str] | None = None,
        **capacity: Any,
    ) -> None:
        """A table with string keys. `indexes` maps each global index's name to its partition key.

        Other keywords go to `capacity()`. This and `items()` are not recorded, and meet no faults.
        """
        indexes = indexes or {}
        if not isinstance(indexes, Mapping):
            raise TypeError(f"indexes must map index names to attribute names, not {indexes!r}")
        attributes = [key, *([] if sort_key is None else [sort_key]), *indexes.values()]
        for value in (name, *indexes, *attributes):
            checks.text("a table, index or key name", value)
        body: Json = {
            "TableName": name,
            "BillingMode": "PAY_PER_REQUEST",
            "KeySchema": _schema(key, sort_key),
            "AttributeDefinitions": [{"AttributeName": a, "AttributeType": "S"} for a in dict.fromkeys(attributes)],
        }
        if indexes:
            body["GlobalSecondaryIndexes"] = [
                {"IndexName": index, "KeySchema": _schema(attribute, None), "Projection": {"ProjectionType": "ALL"}}
                for index, attribute in indexes.items()
            ]
        try:
            with self._lock:
                self._service.run("CreateTable", body, [])
        except ServiceError as error:
            raise ValueError(error.message) from None
        if capacity:
            self.capacity(name, **capacity)

    def capacity(
        self,
        table: str,
        read: float | None = None,
        write: float | None = None,
        index: str | None = None,
        per_key: float | None = None,
        burst: float = 1.0,
        limit: str = PROVISIONED,
        reasons: bool = True,
        banked: float | None = None,
        routers: int = 1,
    ) -> None:
        """Replace the limits of a table, or of one global index, in units a second. None is unlimited.

        index    while it is out of write capacity, all writes to its table are refused
        per_key  for each partition key, reads and writes apart; refused with a KeyRange reason
        burst    the seconds of capacity that the bucket holds, of which `banked` are in it now (by default, all)
        limit    sets the reason and the code: AccountLimitExceeded, MaxOnDemandThroughputExceeded and so on
        reasons  False leaves out the list of throttling reasons
        routers  each has a bucket that is refilled every few seconds, so refusals near the limit look partly random

        A request is admitted while a unit is left, and pays afterwards by DynamoDB's rules. A refused one is free. A
        batch is admitted entry by entry, and a throttled transaction is cancelled. The table need not exist yet.
        """
        checks.text("table", table)
        table, limits = table_name(table), Limits(read, write, per_key, burst, limit, reasons, banked, routers)
        with self._lock:
            try:
                known = [each.name for each in self._service.store.table(table).global_indexes]
            except ServiceError:  # the program under test may create it later
                known = None
            if index is not None and known is not None and index not in known:
                raise ValueError(f"table {table!r} has no global index {index!r}; it has {known}")
            self._service.capacity.set(table, index, limits)

    def items(self, table: str) -> list[dict[str, Any]]:
        """Everything stored, in key order, with values as a boto3 resource gives them."""
        try:
            with self._lock:
                self._apply_stalled()
                stored = self._service.store.items(table)
        except ServiceError:
            raise ValueError(f"there is no table {table!r}") from None
        return [TypeDeserializer().deserialize({"M": decoded(item)}) for item in stored]

    def _aim(self, session: Any, kwargs: Json) -> Json:
        region = getattr(session, "region_name", None) or REGION
        aimed = {"endpoint_url": self.endpoint_url, "region_name": region, **CREDENTIALS, **kwargs}
        if self._http:  # a proxy named in the environment could not reach this port
            aimed["config"] = Config(proxies={}).merge(kwargs.get("config") or Config())
        return aimed

    def _respond(self, headers: Mapping[str, str], raw: bytes, connection: int) -> Reply:
        headers = HeadersDict(headers)
        exchange = Exchange(self._service, headers.get("X-Amz-Target", "").rpartition(".")[2], raw)
        with self._lock:  # the transport does any waiting, once this is released
            at = clock.now()
            self._service.counts.requests += 1
            self._service.counts.offered += len(exchange.entries)
            reply = self._answer(exchange)
            if self._record:
                self.requests.append(
                    Request(exchange.operation, exchange.body, headers, at, exchange.outcome, connection)
                )
        return replace(reply, delay=reply.delay + self._latency) if self._latency else reply


def _schema(key: str, sort_key: str | None) -> list[Json]:
    kinds = ((key, "HASH"), (sort_key, "RANGE"))
    return [{"AttributeName": name, "KeyType": kind} for name, kind in kinds if name is not None]

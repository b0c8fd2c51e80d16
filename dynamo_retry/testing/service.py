"""DynamoDB when nothing is scripted: which parts of a request are admitted, and how a refusal is told."""

from dataclasses import dataclass

from dynamo_retry.testing import units
from dynamo_retry.testing.capacity import Capacity
from dynamo_retry.testing.entries import BATCHES, TRANSACTIONS, Entry, table_name
from dynamo_retry.testing.items import perform, rewritten
from dynamo_retry.testing.meter import Meter
from dynamo_retry.testing.records import Counts
from dynamo_retry.testing.store import Draft, Store, Untracked
from dynamo_retry.testing.tokens import Tokens
from dynamo_retry.testing.wire import Json, ServiceError, cancelled, invalid

_MOST_ENTRIES = {"BatchWriteItem": 25, "BatchExecuteStatement": 25}
_MOST_BYTES, _MOST_TRANSACTION_BYTES = 16 * 1024 * 1024, 4 * 1024 * 1024


@dataclass(frozen=True)
class Cut:
    """A scripted end to a batch."""

    processed: int
    code: str


class Service:
    """Not thread-safe."""

    def __init__(self, seed: int) -> None:
        self.store = Store()
        self.capacity = Capacity(seed)
        self.counts = Counts()
        self.tokens = Tokens()

    def run(self, operation: str, body: Json, entries: list[Entry], cut: Cut | None = None) -> Json:
        try:
            with Untracked():
                return self._run(operation, body, entries, cut)
        except ServiceError:
            raise
        except Exception as error:  # not a 500, which the client would retry and so hide
            raise invalid(f"moto could not run this {operation}: {error!r}") from error

    def _run(self, operation: str, body: Json, entries: list[Entry], cut: Cut | None) -> Json:
        several = operation in BATCHES or operation in TRANSACTIONS
        if several:
            self._validate(operation, entries)
        elif not entries:
            return self.store.call(operation, body)
        meter = Meter(self.store, self.capacity, self.counts, operation in TRANSACTIONS)
        if operation in TRANSACTIONS:
            result = self._transaction(meter, operation, body, entries)
        elif operation == "BatchWriteItem":
            result = self._batch_write(meter, entries, cut)
        elif operation == "BatchGetItem":
            result = self._batch_get(meter, body, entries, cut)
        elif operation == "BatchExecuteStatement":
            result = self._batch_statements(meter, entries, cut)
        elif refusal := self._refusal(meter, entries[0]):
            raise refusal
        else:
            result = perform(self.store, meter, operation, body, entries)
        if (wanted := body.get("ReturnConsumedCapacity")) in ("TOTAL", "INDEXES"):
            report = meter.report(detailed=wanted == "INDEXES")
            result["ConsumedCapacity"] = report if several else report[0]
        return result

    def _validate(self, operation: str, entries: list[Entry]) -> None:
        """What rejects the whole call, however little of it there is capacity for."""
        if not 1 <= len(entries) <= (most := _MOST_ENTRIES.get(operation, 100)):
            raise invalid(f"Too {'many' if entries else 'few'} items for the {operation} call: it takes 1 to {most}")
        if operation in TRANSACTIONS and sum(units.size(each.attributes) for each in entries) > _MOST_TRANSACTION_BYTES:
            raise invalid("Transaction request cannot be larger than 4 MB")
        if entries[0].action == "Statement":
            if len({entry.write for entry in entries}) > 1:
                raise invalid("Read and write requests together in the same call is not supported.")
        elif len({(table_name(entry.table), self.store.key(entry)) for entry in entries}) < len(entries):
            if operation in BATCHES:
                raise invalid("Provided list of item keys contains duplicates")
            raise invalid("Transaction request cannot include multiple operations on one item")

    def _refusal(self, meter: Meter, entry: Entry, position: int = 0, cut: Cut | None = None) -> ServiceError | None:
        refusal = ServiceError(cut.code, cut.code) if cut and position >= cut.processed else meter.refusal(entry)
        self.counts.refused += refusal is not None
        return refusal

    def _batch_write(self, meter: Meter, entries: list[Entry], cut: Cut | None) -> Json:
        draft = Draft(self.store, entries)
        left: Json = {}
        refusals = []
        for position, entry in enumerate(entries):
            request = {f"{entry.action}Request": entry.params}
            if refusal := self._refusal(meter, entry, position, cut):
                refusals.append(refusal)
                left.setdefault(entry.table, []).append(request)
            else:
                perform(draft, meter, "BatchWriteItem", {"RequestItems": {entry.table: [request]}}, [entry])
        _raise_if_all(refusals, entries, cut)
        draft.commit()
        return {"UnprocessedItems": left}

    def _batch_get(self, meter: Meter, body: Json, entries: list[Entry], cut: Cut | None) -> Json:
        taken: Json = {}
        left: Json = {}
        refusals = []
        total = 0
        for position, entry in enumerate(entries):
            size = units.size(self.store.item(entry))
            if total + size > _MOST_BYTES:
                side = left
            elif refusal := self._refusal(meter, entry, position, cut):
                refusals.append(refusal)
                side = left
            else:
                meter.read(entry, size)
                total += size
                side = taken
            empty: Json = body["RequestItems"][entry.table] | {"Keys": []}
            side.setdefault(entry.table, empty)["Keys"].append(entry.params["Key"])
        _raise_if_all(refusals, entries, cut)
        found = self.store.call("BatchGetItem", {"RequestItems": taken})["Responses"]
        return {"Responses": {table: [] for table in left} | found, "UnprocessedKeys": left}

    def _batch_statements(self, meter: Meter, entries: list[Entry], cut: Cut | None) -> Json:
        responses = []
        refusals = []
        for position, entry in enumerate(entries):
            response: Json = {"TableName": entry.table}
            try:
                if refusal := self._refusal(meter, entry, position, cut):
                    refusals.append(refusal)
                    raise refusal
                response |= self._statement(self.store, meter, entry)
            except ServiceError as error:
                response["Error"] = error.as_member()
            responses.append(response)
        _raise_if_all(refusals, entries, cut)
        return {"Responses": responses}

    def _transaction(self, meter: Meter, operation: str, body: Json, entries: list[Entry]) -> Json:
        if (result := self.tokens.replay(body)) is not None:
            for entry in entries:
                meter.read(entry, 0 if entry.action == "Statement" else units.size(self.store.item(entry)))
            return result
        refusals = [meter.refusal(entry) for entry in entries]
        if any(refusals):
            self.counts.refused += len(entries)
            reasons = [refusal.as_member() if refusal else None for refusal in refusals]
            for reason in reasons:
                if reason and reason["Code"] == "RequestLimitExceeded":  # not among the cancellation codes
                    reason["Code"] = "ThrottlingError"
            raise cancelled(reasons)
        if operation == "ExecuteTransaction":
            result = self._statements_together(meter, entries)
        else:
            result = perform(self.store, meter, operation, body, entries)
        self.tokens.remember(body, result)
        return result

    def _statements_together(self, meter: Meter, entries: list[Entry]) -> Json:
        writes = [rewritten(self.store, entry) for entry in entries if entry.write]
        if writes:
            self._validate("ExecuteTransaction", writes)
        draft = Draft(self.store, writes)
        responses = []
        reasons: list[Json | None] = [None] * len(entries)
        for position, entry in enumerate(entries):
            try:
                responses.append(self._statement(draft if writes else self.store, meter, entry))
            except ServiceError as error:
                reasons[position] = error.as_member()
        if any(reasons):
            raise cancelled(reasons)
        draft.commit()
        return {"Responses": [] if writes else responses}

    def _statement(self, store: Store, meter: Meter, entry: Entry) -> Json:
        """One of a batch's or a transaction's."""
        if not entry.write and "Key" not in rewritten(store, entry).params:
            raise invalid("Select statements within a batch or a transaction must specify the primary key")
        items = perform(store, meter, "ExecuteStatement", entry.params, [entry])["Items"]
        return {"Item": items[0]} if items else {}


def _raise_if_all(refusals: list[ServiceError], entries: list[Entry], cut: Cut | None) -> None:
    """A batch that got nothing done is an error, unless the script asked for just that reply."""
    if len(refusals) == len(entries) and not (cut and cut.processed == 0):
        raise refusals[0]

"""One call: its request, its time and what is known of its fate.

A healthy call parses no body and builds no history, so what is rarely set has its default on the class.
"""

import json
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from dynamo_retry import clock
from dynamo_retry.engine.history import History
from dynamo_retry.engine.state import Endpoint, State
from dynamo_retry.flow.demand import Entry, entries
from dynamo_retry.flow.line import Price
from dynamo_retry.flow.pacer import Pacer
from dynamo_retry.policy import transact
from dynamo_retry.policy.backoff import AttemptLimit, Backoff, Stop
from dynamo_retry.policy.batches import Batch
from dynamo_retry.policy.classification import Failure
from dynamo_retry.policy.names import target
from dynamo_retry.policy.writes import Safety, analyse, is_read
from dynamo_retry.settings import Settings

_SHORT_DEADLINE, _LONG_DEADLINE = 10.0, 60.0
_SHORT_CALLS = {"GetItem", *transact.ACTIONS, "TransactWriteItems", "TransactGetItems", "ExecuteTransaction"}
_DATA_CALLS = _SHORT_CALLS | {
    *("Query", "Scan", "GetRecords", "BatchGetItem", "BatchWriteItem", "ExecuteStatement", "BatchExecuteStatement")
}
_LEAST_REPLY_TIME, _AMPLE_REPLY_TIME = 0.05, 0.25
_LEAST_CONNECT_TIMEOUT = 1.0


class ClientLimits(NamedTuple):
    """What the client's own configuration asks for."""

    attempts: AttemptLimit
    read_timeout: float
    connect_timeout: float


class Call:
    history: History | None = None
    backoff: Backoff | None = None
    batch: Batch | None = None
    failure: Failure | None = None  # of the latest attempt
    doubt: Failure | None = None  # an ambiguous attempt at a write, until something proves what became of it
    stop: Stop | None = None
    shed_by: Pacer | None = None
    paid: Mapping[Pacer, float] = {}  # units, for the attempt under way
    token_end = math.inf
    timeout = connect_timeout = cutoff = math.inf  # for the attempt under way
    timed_out = 0.0
    ambiguous: tuple[Failure, ...] = ()
    as_transaction = asked_capacity = False
    _safety: Safety | None = None

    def __init__(
        self,
        operation: str,
        request: Mapping[str, Any],
        body: bytes,
        settings: Settings,
        state: State,
        endpoint: Endpoint,
        client: ClientLimits,
        block_end: float,
    ) -> None:
        self.operation = operation
        self.request = request  # what is being sent, as parameters
        self.body = body  # the same, serialized
        self.settings, self.state, self.endpoint, self.client = settings, state, endpoint, client
        self.target = target(request)
        self.reads = reads = is_read(operation, request)
        allowance = settings.deadline
        if allowance == "auto":
            short = operation in _SHORT_CALLS or (operation == "ExecuteStatement" and not reads)
            allowance = _SHORT_DEADLINE if short else _LONG_DEADLINE
        self.allowance: float = allowance
        self.block_end = block_end
        self.started = self.progressed_at = self.sent_at = now = clock.now()
        self.budget = allowance if allowance < block_end - now else block_end - now  # all the time that it was given
        self.end = now + self.budget

    @property
    def safety(self) -> Safety:
        # Not `cached_property`, which before Python 3.12 takes one lock for all calls.
        if self._safety is None:
            self._safety = Safety.READ if self.reads else analyse(self.operation, json.loads(self.body))
        return self._safety

    @property
    def attempt_limit(self) -> AttemptLimit:
        attempts = self.settings.max_attempts
        return self.client.attempts if attempts == "auto" else AttemptLimit(attempts)

    @property
    def price(self) -> Price:
        """Call with the state's lock held."""
        return self.endpoint.prices.setdefault((self.target, self.operation), Price())

    def demand(self, request: Mapping[str, Any] | None = None) -> list[Entry]:
        operation = "TransactWriteItems" if self.as_transaction else self.operation
        return entries(operation, self.request if request is None else request, self.reads)

    def adopt(self, body: bytes | bytearray | str) -> None:
        """Another handler has changed the body, so that is what gets judged and resent."""
        self.body = body.encode() if isinstance(body, str) else bytes(body)
        self._safety = Safety.TOKEN if self.as_transaction else None

    def troubled(self) -> History:
        self.history = self.history or History()
        return self.history

    def restart_deadline(self, at: float) -> None:
        self.progressed_at = at
        self.end = min(at + self.allowance, self.block_end, self.token_end)

    def allow_for_stock_backoff(self) -> None:
        """A client that asks for many attempts is not given less time for a throttle than botocore would give it."""
        needed = 1.1 * self.attempt_limit.throttle_seconds
        if self.settings.deadline == "auto" and needed > self.allowance:
            self.allowance = needed
            self.restart_deadline(self.progressed_at)

    def latest_start(self, now: float) -> float:
        """After this, an attempt would not hear its reply: a write's outcome would be unknown, and an error hidden."""
        if self.history is None and self.reads:
            return self.end
        least = _LEAST_REPLY_TIME
        if self.history:
            least = max(least, min(_AMPLE_REPLY_TIME, self.budget / 10))
        caution = 1 if self.reads or self.doubt else 2  # only a write whose fate is still clear has something to lose
        usual, fastest = self.endpoint.timeouts.recent(self.operation, now)
        return self.end - min(max(least, fastest, min(caution * usual, self.budget / 2)), self.allowance / 2)

    def begin_attempt(self, now: float) -> None:
        # On every call, so comparisons stand in for min() and max(), which cost several times as much.
        self.sent_at = now
        settings, client = self.settings, self.client
        setting, left = settings.attempt_timeout, self.end - now
        limit = client.attempts.attempts if settings.max_attempts == "auto" else settings.max_attempts
        # Only a deadline that someone asked for may cut these short: an abandoned write can still be applied.
        if setting == "off" or (setting == "auto" and not self.reads):
            timeout = left = self.block_end - now if settings.deadline == "auto" else left
        elif setting != "auto":
            timeout = setting if setting < left else left
        elif self.operation not in _DATA_CALLS or (self.history.sent if self.history else 0) + 1 >= limit:
            timeout = left  # nothing is gained by cutting short the last attempt
        else:
            timeout = self.endpoint.timeouts.choose(self.operation, self.reads, left, self.budget, self.timed_out, now)
        if left < 0.001:
            timeout = left = 0.001
        self.cutoff = now + left
        self.timeout = timeout if timeout < client.read_timeout else client.read_timeout
        if timeout < _LEAST_CONNECT_TIMEOUT:
            timeout = left if left < _LEAST_CONNECT_TIMEOUT else _LEAST_CONNECT_TIMEOUT
        self.connect_timeout = timeout if timeout < client.connect_timeout else client.connect_timeout

    def send_as_transaction(self) -> None:
        """Under `transact`, give a token to a write that needs one."""
        request = json.loads(self.body)
        self._safety = analyse(self.operation, request)
        if self.safety is Safety.REPEATABLE:
            return
        if obstacle := transact.obstacle(self.operation, request):
            self.state.stream.log.not_transactable(self.operation, obstacle)
            return
        self.request = transact.as_transaction(self.operation, request)
        self.body = json.dumps(self.request).encode()
        self.as_transaction, self._safety = True, Safety.TOKEN

    def ask_for_capacity(self) -> None:
        """A pacer needs to know what a request cost. A put shows that itself, and a token forbids any change."""
        present = {"ReturnConsumedCapacity", "ClientRequestToken"} & self.request.keys()
        if not (present or self.asked_capacity or self.operation == "PutItem"):
            self.body = b'{"ReturnConsumedCapacity": "INDEXES", ' + self.body[1:]
            self.asked_capacity = True

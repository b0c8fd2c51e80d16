"""The faults that a test can script."""

import functools
import gzip
import json
import threading
import zlib
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from types import EllipsisType
from typing import TYPE_CHECKING

from dynamo_retry import clock
from dynamo_retry.testing import checks, wire
from dynamo_retry.testing.entries import BATCHES, TRANSACTIONS, table_name
from dynamo_retry.testing.exchange import Exchange
from dynamo_retry.testing.script import Fault, Script, When
from dynamo_retry.testing.service import Cut
from dynamo_retry.testing.wire import CRC, Json, Reply, ServiceError

if TYPE_CHECKING:
    from typing_extensions import Unpack

_PROXY_PAGE = b"<html><head><title>Proxy</title></head><body>Please sign in to continue.</body></html>"


def _gzipped(reply: Reply) -> Reply:
    body = gzip.compress(reply.body)
    return replace(reply, body=body, headers={**reply.headers, "Content-Encoding": "gzip", CRC: str(zlib.crc32(body))})


_CORRUPTIONS: dict[str, Callable[[Reply], Reply]] = {
    "checksum": lambda reply: replace(reply, headers={**reply.headers, CRC: str(zlib.crc32(reply.body) ^ 1)}),
    "bad-checksum-header": lambda reply: replace(reply, headers={**reply.headers, CRC: "not-a-number"}),
    "cut-off": lambda reply: replace(reply, delivery="cut-off"),
    "html": lambda reply: Reply(200, _PROXY_PAGE, {"Content-Type": "text/html"}),
    "gzip": _gzipped,
    "drip": lambda reply: replace(reply, delivery="drip"),
}


class Faults:
    """Each fault but `outage` takes `times`, `chance`, `operation`, `table` and `after`, and they fire in turn."""

    def __init__(self, http: bool, seed: int) -> None:
        self._http = http
        self._lock = threading.RLock()
        self._stalled: list[tuple[float, Callable[[], Reply]]] = []
        self._script = Script(seed)
        self._outage_ends = float("-inf")

    def throttle(
        self,
        reason: str | EllipsisType | None = ...,
        code: str | None = None,
        index: str | None = None,
        **when: "Unpack[When]",
    ) -> None:
        """Refuse the request. The reason fits the request unless one is given; None sends no list of reasons."""
        for name, value in (("reason", reason), ("code", code), ("index", index)):
            if value is not None and value is not ...:
                checks.text(name, value)
        wanted = when.get("table")

        def fault(exchange: Exchange) -> Reply:
            exchange.service.counts.refused += len(exchange.entries)
            table = table_name(wanted) if wanted else next(iter(exchange.tables), "unknown")
            entry = next((entry for entry in exchange.entries if table_name(entry.table) == table), None)
            at = index or (entry.index if entry else None)
            if reason is not ...:
                at = None if reason and reason.startswith("Table") else at
                return exchange.error(wire.throttled(reason, table, at, code))
            if entry is None:  # the control plane names no reason
                return exchange.error(ServiceError(code or "ThrottlingException", "Rate exceeded"))
            limit = next((limit for limit, (usual, _) in wire.LIMITS.items() if usual == code), wire.PROVISIONED)
            return exchange.error(wire.throttled(wire.reason_for(limit, entry.write, at), table, at, code))

        self._add(fault, when)

    def fail(
        self,
        code: str = "InternalServerError",
        status: int | None = None,
        message: str | None = None,
        applied: bool = False,
        headers: Mapping[str, str] | None = None,
        members: Json | None = None,
        **when: "Unpack[When]",
    ) -> None:
        """Answer with any error code. `members` are added to the body."""
        checks.text("code", code)
        if status is not None:
            checks.whole("status", status, 200, 599)
        json.dumps([message, members])  # raises here, and not while answering
        error, extra = ServiceError(code, code if message is None else message, members, status), _strings(headers)
        self._add(_instead(code, applied, lambda _: error.reply(extra)), when)

    def cancel(self, *reasons: str, **when: "Unpack[When]") -> None:
        """Cancel a transaction with these codes, in the order of its items. Further items get "None"."""
        if not reasons:
            raise ValueError('cancel needs a reason for each item, as in cancel("None", "TransactionConflict")')
        for reason in reasons:
            checks.text("a reason", reason)

        def fault(exchange: Exchange) -> Reply:
            if exchange.service.tokens.has_committed(exchange.body):
                return exchange.apply()  # a cancellation would say that nothing was written
            codes = [*reasons, *["None"] * (len(exchange.entries) - len(reasons))]
            if {"ThrottlingError", wire.PROVISIONED} & set(codes):
                exchange.service.counts.refused += len(exchange.entries)
            return exchange.error(wire.cancelled([None if c == "None" else {"Code": c, "Message": c} for c in codes]))

        self._add(fault, when, TRANSACTIONS)

    def partial(self, processed: int = 10, code: str = "ThrottlingError", **when: "Unpack[When]") -> None:
        """Handle only a batch's first entries. The other statements of a BatchExecuteStatement fail with `code`."""
        checks.whole("processed", processed)
        checks.text("code", code)
        self._add(lambda exchange: exchange.apply(Cut(processed, code)), when, BATCHES)

    def reset(self, applied: bool = False, **when: "Unpack[When]") -> None:
        """Drop the connection without a reply."""
        self._add(_instead("reset", applied, lambda _: Reply(delivery="reset")), when)

    def lose_reply(self, **when: "Unpack[When]") -> None:
        """Apply the request, then drop the connection."""
        self.reset(applied=True, **when)

    def hang(self, applied: bool = False, **when: "Unpack[When]") -> None:
        """Say nothing until the client gives up."""
        self._add(_instead("hang", applied, lambda _: Reply(delivery="hang")), when)

    def delay(self, seconds: float, **when: "Unpack[When]") -> None:
        """Apply the request at once and reply late."""
        checks.amount("seconds", seconds)
        self._add(_instead("delay", True, lambda reply: replace(reply, delay=seconds)), when)

    def stall(self, seconds: float, **when: "Unpack[When]") -> None:
        """Hold the request, then apply it and reply, even if the client has stopped waiting."""
        checks.amount("seconds", seconds)

        def fault(exchange: Exchange) -> Reply:
            once = functools.cache(exchange.apply)

            def arrive() -> Reply:
                with self._lock:
                    return once()

            self._stalled.append((clock.now() + seconds, arrive))
            exchange.outcome = "stall"
            return Reply(delay=seconds, late=arrive)

        self._add(fault, when)

    def corrupt(self, how: str = "checksum", applied: bool = True, **when: "Unpack[When]") -> None:
        """Spoil the reply.

        checksum             a wrong x-amz-crc32
        bad-checksum-header  one that is not a number
        cut-off              half the body, and then a closed connection
        html                 a proxy's page, with status 200
        gzip                 valid gzip, which stock botocore cannot read
        drip                 a byte every 50 ms for up to 40 bytes, and then the rest
        """
        checks.one_of("how", how, _CORRUPTIONS)
        self._add(_instead("corrupt", applied, _CORRUPTIONS[how]), when)

    def reply(
        self,
        status: int,
        body: bytes,
        headers: Mapping[str, str] | None = None,
        applied: bool = False,
        **when: "Unpack[When]",
    ) -> None:
        """Send exactly this, with only Content-Length added."""
        checks.whole("status", status, 200, 599)
        if not isinstance(body, bytes):
            raise TypeError(f"body must be bytes, not {type(body).__name__}")
        verbatim = Reply(status, body, _strings(headers))
        self._add(_instead("reply", applied, lambda _: verbatim), when)

    def refuse(self, **when: "Unpack[When]") -> None:
        """Refuse the connection. It works only in process."""
        if self._http:
            raise ValueError(
                "refuse() needs http=False: a server sees a request only once it has accepted the connection. "
                "Use reset(), or close() the server"
            )
        self._add(_instead("refuse", False, lambda _: Reply(delivery="refuse")), when)

    def outage(self, seconds: float) -> None:
        """Answer everything with 503, from now. Scripted faults wait until it is over."""
        checks.amount("seconds", seconds)
        self._outage_ends = clock.now() + seconds

    def heal(self) -> None:
        """Drop all scripted faults and end any outage. Capacity and latency stay."""
        with self._lock:
            self._script.clear()
            self._outage_ends = float("-inf")

    def _add(self, fault: Fault, when: When, operations: Collection[str] | None = None) -> None:
        with self._lock:
            self._script.add(fault, when, operations)

    def _apply_stalled(self) -> None:
        """In process, nothing runs a stalled request whose client has left, so the next look at the tables does."""
        now = clock.now()
        for _, arrive in sorted((each for each in self._stalled if each[0] <= now), key=lambda each: each[0]):
            arrive()
        self._stalled = [each for each in self._stalled if each[0] > now]

    def _answer(self, exchange: Exchange) -> Reply:
        self._apply_stalled()
        if clock.now() < self._outage_ends:
            return exchange.error(ServiceError("ServiceUnavailable", "The service is unavailable."))
        fault = self._script.take(exchange)
        return fault(exchange) if fault else exchange.apply()


def _instead(outcome: str, applied: bool, change: Callable[[Reply], Reply]) -> Fault:
    if not isinstance(applied, bool):  # reset(3) would otherwise pass for "three times"
        raise TypeError(f"applied must be True or False, not {applied!r}")

    def fault(exchange: Exchange) -> Reply:
        reply = exchange.apply() if applied else wire.json_reply({})
        exchange.outcome = outcome
        return change(reply)

    return fault


def _strings(headers: Mapping[str, object] | None) -> dict[str, str]:
    return {name: str(value) for name, value in (headers or {}).items()}

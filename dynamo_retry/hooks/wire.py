"""What the sockets and `before-parse` note about one attempt."""

import json
import zlib
from collections.abc import Mapping
from contextvars import ContextVar
from typing import Any

from botocore.exceptions import ChecksumError, HTTPClientError

from dynamo_retry.engine.steps import Attempt
from dynamo_retry.policy import extras, transact
from dynamo_retry.policy.reasons import read_reasons
from dynamo_retry.policy.request import as_object

_HELD_UP_SECONDS = 0.1  # signing takes this long only if it has to fetch credentials


class Wire:
    """One attempt, on its way out and back. What is seldom set has its default on the class."""

    handed_over = False  # to the HTTP layer
    too_late = False  # its time ran out before it was sent
    failed_to_connect = False
    copied = copy_won = False
    reply: Mapping[str, Any] | None = None  # botocore's `response_dict`, once one has arrived
    body = b""  # of that reply
    damage: Exception | None = None  # why it cannot be trusted
    cancelled = False  # it was a cancellation, before it was made to look like a plain write's error

    def __init__(self, attempt: Attempt, as_transaction: bool) -> None:
        self.attempt, self._as_transaction = attempt, as_transaction
        self.sent_at = attempt.planned_at

    def timeout(self) -> float:
        """The longest that it may wait for its reply."""
        attempt = self.attempt
        return max(min(attempt.rules.read_timeout, attempt.cutoff - attempt.planned_at), 0.001)

    def hand_over(self) -> None:
        self.handed_over = True

    def depart(self, now: float) -> None:
        """There is a connection, and the request is about to be written. Raises if that comes too late."""
        attempt = self.attempt
        if now > attempt.latest_start and (now - attempt.planned_at > _HELD_UP_SECONDS or now >= attempt.cutoff):
            raise self.give_up()
        self.sent_at = now

    def give_up(self) -> Exception:
        self.too_late = True
        return TimeoutError("too little time was left to send the request")

    def fail_to_connect(self) -> None:
        """The errors of a handshake or a tunnel look like those that come after the request was sent."""
        self.failed_to_connect = True

    def take_copy(self, now: float) -> bool:
        self.copied = self.attempt.permit.take_copy(now)
        return self.copied

    def offer_copy(self, response: Any, body: bytes) -> bool:
        """Whether the copy's reply is good enough to give up the first attempt for."""
        body, damage = _unpack(body, response.headers)
        self.copy_won = response.status_code == 200 and not damage and as_object(body) is not None
        return self.copy_won

    def inspect(self, reply: dict[str, Any], has_output: bool) -> None:
        """Before botocore's parser, which raises on some damaged bodies and reads others as "no such item"."""
        body, self.damage = _unpack(reply["body"], reply["headers"])
        if self.damage:
            body = b"{}"
        elif reply["status_code"] >= 300:
            body = self._readable_error(body)
        elif body[:1] != b"{" or self._as_transaction:
            body = self._readable_result(body, has_output)
        self.reply, self.body = reply, body
        reply["body"] = body

    def _readable_result(self, body: bytes, has_output: bool) -> bytes:
        result = {} if not has_output and body.strip() in (b"", b'""', b"null") else as_object(body)
        if result is None:
            self.damage = unreadable()
        elif self._as_transaction:
            attempt = self.attempt
            asked = extras.CAPACITY in attempt.extras or attempt.request.params.get(extras.CAPACITY, "NONE") != "NONE"
            result = transact.as_single_result(result, with_capacity=asked)
        return json.dumps(result or {}).encode()

    def _readable_error(self, body: bytes) -> bytes:
        error = as_object(body)
        if error is None or not isinstance(error.get("__type", ""), str):
            return json.dumps({"message": body.decode(errors="replace")}).encode()
        if self._as_transaction and (single := transact.as_single_error(error)):
            self.cancelled, error = True, single
        # botocore's parser raises on a list of reasons that is malformed.
        lists = [name for name in ("ThrottlingReasons", "throttlingReasons") if name in error]
        if not (lists or self.cancelled):
            return body
        reasons = [vars(reason) for reason in read_reasons(error)]
        return json.dumps(error | dict.fromkeys(lists, reasons)).encode()


# `before-parse` and the sockets are not given the request's context.
current: ContextVar[Wire | None] = ContextVar("dynamo_retry.wire", default=None)


def unreadable() -> Exception:
    error: Exception = HTTPClientError(error="the reply is cut off, or is not DynamoDB's JSON")
    return error


def _unpack(received: bytes, headers: Mapping[str, str]) -> tuple[bytes, Exception | None]:
    """The body, and its damage if it has any. Displacing botocore's retry handler also removes its checksum test."""
    body, damage, checksum = received, None, headers.get("x-amz-crc32")
    if body[:1] == b"{" and checksum == str(zlib.crc32(body)):
        return body, None
    if body[:2] == b"\x1f\x8b":
        try:
            body = zlib.decompress(body, wbits=31)
        except zlib.error:
            damage = unreadable()
    if (
        checksum is not None
        and str(actual := zlib.crc32(received)) != (expected := str(checksum).strip())
        and str(zlib.crc32(body)) != expected  # a proxy that compresses leaves the header as it was
    ):
        wanted = expected if expected.isdecimal() else "(not a number)"
        damage = ChecksumError(checksum_type="crc32", expected_checksum=wanted, actual_checksum=actual)
    return body, damage

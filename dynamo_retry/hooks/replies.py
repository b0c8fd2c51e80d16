"""From what botocore received to a `Failure`. Displacing botocore's retry handler also removes its checksum test."""

import json
import traceback
import zlib
from collections.abc import Callable
from typing import Any

from botocore.exceptions import ChecksumError, HTTPClientError

from dynamo_retry.hooks.exchange import Exchange
from dynamo_retry.policy import transact
from dynamo_retry.policy.classification import Failure, Kind, classify_exception, classify_reply
from dynamo_retry.policy.reasons import read_reasons


def inspect_body(call: Exchange, response: dict[str, Any], has_output: bool) -> None:
    """Before botocore's parser, which raises on some damaged bodies and reads others as "no such item"."""
    body, headers = response["body"], response["headers"]
    call.replied, call.damage, call.cancelled = True, None, False
    checksum, received = headers.get("x-amz-crc32"), body
    if body[:2] == b"\x1f\x8b":
        try:
            body = zlib.decompress(body, wbits=31)
        except zlib.error:
            call.damage = unreadable()
    if (
        checksum is not None
        and str(actual := zlib.crc32(received)) != (expected := str(checksum).strip())
        and str(zlib.crc32(body)) != expected  # a proxy that compresses leaves the header as it was
    ):
        wanted = expected if expected.isdecimal() else "(not a number)"
        call.damage = ChecksumError(checksum_type="crc32", expected_checksum=wanted, actual_checksum=actual)

    if call.damage:
        body = b"{}"
    elif response["status_code"] >= 300:
        body = _readable_error(call, body)
    elif body[:1] != b"{" or call.as_transaction:
        result = _as_object(body) if has_output or body else {}
        if result is None:
            call.damage, body = unreadable(), b"{}"
        elif call.as_transaction:
            body = json.dumps(transact.as_single_result(result, call.request)).encode()
    call.reply_body = response["body"] = body


def read_failure(call: Exchange, response: Any, model: Any, client: Callable[[], Any]) -> Failure | None:
    """None for a sound success."""
    http, parsed = response
    if http.status_code < 300 and not call.damage:
        # JSON that is cut off is parsed as an empty result, so only an empty result needs a second look.
        if len(parsed) > 1 or call.reply_body in (b"{}", b""):
            return None
        if _as_object(call.reply_body) is not None:
            return None
        call.damage = unreadable()
    if call.damage:
        return classify_exception(call.damage)._replace(request_id=parsed["ResponseMetadata"].get("RequestId"))
    code = parsed.get("Error", {}).get("Code")
    # The raw body has the reasons in either spelling; the parsed one only in the modelled one.
    failure = classify_reply(
        client().exceptions.from_code(code)(parsed, call.operation),
        _as_object(call.reply_body) or {},
        _modelled_kind(model, code),
    )
    return failure._replace(cancelled=True) if call.cancelled else failure


def came_from_the_parser(error: Exception) -> bool:
    """It raises on JSON of the wrong shape. Any other error after a reply is some handler's own."""
    modules = {frame.f_globals.get("__name__") for frame, _ in traceback.walk_tb(error.__traceback__)}
    return not modules.isdisjoint(("botocore.parsers", "aiobotocore.parsers"))


def unreadable() -> Exception:
    error: Exception = HTTPClientError(error="the reply is cut off, or is not DynamoDB's JSON")
    return error


def _as_object(body: bytes) -> dict[str, Any] | None:
    try:
        value = json.loads(body.decode())
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def _readable_error(call: Exchange, body: bytes) -> bytes:
    error = _as_object(body)
    if error is None or not isinstance(error.get("__type", ""), str):
        return json.dumps({"message": body.decode(errors="replace")}).encode()
    if call.as_transaction and (single := transact.as_single_error(error)):
        call.cancelled, error = True, single
    # botocore's parser raises on a list of reasons that is malformed.
    lists = [name for name in ("ThrottlingReasons", "throttlingReasons") if name in error]
    if not (lists or call.cancelled):
        return body
    reasons = [vars(reason) for reason in read_reasons(error)]
    return json.dumps(error | dict.fromkeys(lists, reasons)).encode()


def _modelled_kind(model: Any, code: str | None) -> Kind | None:
    for shape in model.error_shapes:
        if shape.error_code == code and (retryable := shape.metadata.get("retryable")) is not None:
            return Kind.THROTTLE if retryable.get("throttling") else Kind.TRANSIENT
    return None

"""From what botocore received, or raised, to a `Failure`."""

from collections.abc import Callable
from typing import Any

from botocore.parsers import create_parser

from dynamo_retry.hooks.wire import Wire, unreadable
from dynamo_retry.policy.classification import Failure, Kind, classify_exception, classify_reply
from dynamo_retry.policy.request import as_object


def of_response(wire: Wire, response: Any, model: Any, client: Callable[[], Any]) -> Failure | None:
    """None for a sound success."""
    http, parsed = response
    damage = wire.damage
    if http.status_code < 300 and not damage:
        # JSON that is cut off is parsed as an empty result, so only an empty result needs a second look.
        if len(parsed) > 1 or wire.body in (b"{}", b"") or as_object(wire.body) is not None:
            return None
        damage = unreadable()
    if damage:
        return classify_exception(damage)._replace(request_id=parsed["ResponseMetadata"].get("RequestId"))
    failure = of_error_reply(parsed, wire.body, model, client())
    return failure._replace(cancelled=True) if wire.cancelled else failure


def of_error_reply(parsed: dict[str, Any], body: bytes, model: Any, client: Any) -> Failure:
    """The raw body has the throttling reasons in either spelling; the parsed one only in the modelled one."""
    code = parsed.get("Error", {}).get("Code")
    error = client.exceptions.from_code(code)(parsed, model.name)
    return classify_reply(error, as_object(body) or {}, _modelled_kind(model, code))


def of_stray_error(wire: Wire, error: Exception, model: Any) -> Failure:
    """For an error that was raised past `needs-retry`: by signing, by the parser, or by somebody's handler."""
    if wire.reply and not _parses(wire, model):
        return classify_exception(unreadable())
    # A timeout or a reset that comes before the attempt is that of a fetch of credentials.
    return classify_exception(error, connecting=not (wire.handed_over or wire.reply))._replace(is_local=True)


def _parses(wire: Wire, model: Any) -> bool:
    """The parser raises on JSON of the wrong shape."""
    reply = {**(wire.reply or {}), "body": wire.body}
    try:
        parser = create_parser("json")
        code = parser.parse(reply, model.output_shape).get("Error", {}).get("Code")
        if shape := code and model.service_model.shape_for_error_code(code):
            parser.parse(reply, shape)
    except Exception:
        return False
    return True


def _modelled_kind(model: Any, code: str | None) -> Kind | None:
    for shape in model.error_shapes:
        if shape.error_code == code and (retryable := shape.metadata.get("retryable")) is not None:
            return Kind.THROTTLE if retryable.get("throttling") else Kind.TRANSIENT
    return None

"""The idempotency tokens of committed transactions, which moto ignores."""

from collections import OrderedDict

from dynamo_retry import clock
from dynamo_retry.testing.wire import Json, ServiceError

_LIFETIME = 600.0


class Tokens:
    def __init__(self) -> None:
        self._committed: OrderedDict[str, tuple[float, Json, Json]] = OrderedDict()

    def has_committed(self, body: Json) -> bool:
        while self._committed and next(iter(self._committed.values()))[0] <= clock.now():
            self._committed.popitem(last=False)
        return body.get("ClientRequestToken") in self._committed

    def replay(self, body: Json) -> Json | None:
        """The first reply, if this request has already committed."""
        if not self.has_committed(body):
            return None
        _, first, result = self._committed[body["ClientRequestToken"]]
        if first != _essence(body):
            message = "The request uses the same client token as a previous, but non-identical request."
            raise ServiceError("IdempotentParameterMismatchException", message)
        return dict(result)

    def remember(self, body: Json, result: Json) -> None:
        if token := body.get("ClientRequestToken"):
            self._committed[token] = (clock.now() + _LIFETIME, _essence(body), dict(result))


def _essence(body: Json) -> Json:
    return {name: value for name, value in body.items() if value != "NONE"}  # NONE is what absent means

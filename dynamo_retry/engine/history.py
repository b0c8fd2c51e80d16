"""What has happened to one troubled call."""

import itertools
from collections import deque
from typing import Any

from dynamo_retry.policy.classification import Failure, Kind
from dynamo_retry.policy.reasons import ThrottlingReason, distinct

_MOST_LISTED = 100
_serials = itertools.count()


class History:
    def __init__(self) -> None:
        self.attempts: deque[dict[str, Any]] = deque(maxlen=_MOST_LISTED)
        self.serial = next(_serials)  # tells this call from all others, as `id()` would not
        self.sent = self.throttles = 0
        self.waited = self._waited_before = 0.0
        self.reasons: tuple[ThrottlingReason, ...] = ()
        self.kind: Kind | None = None  # of the latest trouble

    def attempted(self, failure: Failure | None, request_id: str | None) -> None:
        wait, self._waited_before = self.waited - self._waited_before, self.waited
        self.attempts.append({"Code": failure and failure.code, "RequestId": request_id, "Wait": round(wait, 6)})
        self.sent += 1
        if failure:
            self.throttles += failure.kind is Kind.THROTTLE
            self.met(failure)

    def met(self, failure: Failure) -> None:
        self.kind = failure.kind
        self.reasons = distinct(self.reasons + failure.reasons)

"""The pace of one scope: a queue, and the controller that sets its rate."""

import math

from dynamo_retry.flow.controller import Controller, Sample
from dynamo_retry.flow.messages import Pace
from dynamo_retry.flow.queue import Queue
from dynamo_retry.policy.classification import CANCELLED, THROUGHPUT_EXCEEDED, Failure
from dynamo_retry.policy.entries import Scope


class Pacer:
    """Keeps the queue's rate at the controller's."""

    def __init__(self, scope: Scope, controller: Controller, now: float, balance: float = 0.0) -> None:
        self.scope, self._controller = scope, controller
        self.queue = Queue(controller.rate, now, balance)
        self.cause: Failure | None = None  # the last throttle, which a shed call is given
        self.needed_at = now  # when it last saw a throttle or kept a call waiting
        self.has_paced = controller.rate < math.inf  # a throttle or two never get that far
        self._paused_until = -math.inf

    def is_pacing(self, now: float) -> bool:
        return self._controller.rate < math.inf or now < self._paused_until

    def pace(self) -> Pace:
        return Pace(str(self.scope), self._controller.rate, self.queue.waiters, learned=self.cause is not None)

    def accepted(self, sample: Sample, now: float) -> None:
        if sample.waited:
            self.needed_at = now
        self.queue.charge(-self._controller.accepted(sample, now), now)
        self.queue.set_rate(self._controller.rate, now)

    def refused(self, sample: Sample, failure: Failure, now: float) -> None:
        code = THROUGHPUT_EXCEEDED if failure.code == CANCELLED else failure.code
        reasons = failure.reasons or (self.cause.reasons if self.cause else ())
        self.cause, self.needed_at = Failure(failure.kind, code, reasons=reasons), now
        pause = self._controller.refused(sample, now)
        self.queue.set_rate(self._controller.rate, now)
        self.has_paced |= self._controller.rate < math.inf
        if pause is None and sample.live and self.queue.has_bulk_waiting:
            pause = 0.0  # or the next page would overdraw the service's bucket again before the live calls get through
        if pause is not None:
            self._paused_until = now + pause
            self.queue.empty(self._paused_until)

    def overflowed(self, now: float) -> None:
        self._controller.overflowed(now)
        self.queue.set_rate(self._controller.rate, now)

    def replace_controller(self, controller: Controller, now: float) -> None:
        self._controller = controller
        self.queue.set_rate(controller.rate, now)

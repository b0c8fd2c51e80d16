"""Everything that one registration has learned."""

import itertools
import threading
import uuid
from collections.abc import Hashable

from dynamo_retry import clock
from dynamo_retry.bounded import Bounded
from dynamo_retry.flow.demand import Scope
from dynamo_retry.flow.gate import Gate
from dynamo_retry.flow.line import Line, Price
from dynamo_retry.flow.pacer import Pacer
from dynamo_retry.flow.pacers import Pacers
from dynamo_retry.flow.timeouts import Timeouts
from dynamo_retry.parsing import Limit
from dynamo_retry.telemetry.stats import Pace
from dynamo_retry.telemetry.stream import Stream


class Endpoint:
    """One endpoint, as one account sees it."""

    def __init__(self) -> None:
        self.proven = False  # it has answered at least once
        self.gate = Gate()
        self.pacers = Pacers()
        self.timeouts = Timeouts()
        self.prices: Bounded[Hashable, Price] = Bounded()


class State:
    def __init__(self, stream: Stream) -> None:
        self.stream = stream
        self.call_ids = map(f"{str(uuid.uuid4())[:24]}%012x".__mod__, itertools.count())  # shaped like UUIDs
        # Guards gates, pacers and ceilings, and is never held across a wait or a callback.
        self.lock = threading.RLock()  # a signal handler may ask for a report
        self._endpoints: Bounded[Hashable, Endpoint] = Bounded(256)
        self._ceilings: Bounded[Limit, Pacer] = Bounded()

    def endpoint(self, identity: Hashable) -> Endpoint:
        with self.lock:
            return self._endpoints.setdefault(identity, Endpoint())

    def ceiling(self, limit: Limit, now: float) -> Pacer:
        """Call with the lock held."""
        if limit not in self._ceilings:
            self._ceilings[limit] = Pacer(Scope(*limit[:3]), Line(limit.rate, now, balance=limit.rate), now)
        return self._ceilings[limit]

    def paces(self) -> tuple[Pace, ...]:
        with self.lock:
            pacers = list(self._ceilings.values())
            for endpoint in self._endpoints.values():
                endpoint.pacers.forget_recovered(clock.now())
                pacers += [pacer for pacer in endpoint.pacers.by_scope.values() if pacer.is_pacing]
            return tuple(
                Pace(str(each.scope), each.line.rate, each.line.waiters, learned=bool(each.cause)) for each in pacers
            )

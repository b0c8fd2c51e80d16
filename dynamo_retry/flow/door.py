"""The one way into flow control: `enter()` gives a permit, which says go, wait or shed, and is then settled."""

import threading
from collections.abc import Hashable

from dynamo_retry.bounded import Bounded
from dynamo_retry.flow.host import Host
from dynamo_retry.flow.messages import Pace, Standing
from dynamo_retry.flow.pacer import Pacer
from dynamo_retry.flow.permit import Permit
from dynamo_retry.policy.request import Request
from dynamo_retry.policy.rules import Rules

Destination = tuple[str, Hashable]  # a URL, and the account that sends to it. Each has gates and pacers of its own


class Flow:
    """The gates, pacers and ceilings of one registration."""

    def __init__(self) -> None:
        self._lock = threading.RLock()  # a signal handler may ask for a report
        self._hosts: Bounded[Destination, Host] = Bounded(256)
        self._ceilings: Bounded[Hashable, Pacer] = Bounded()

    def enter(self, destination: Destination, request: Request, rules: Rules, standing: Standing, now: float) -> Permit:
        if (host := self._hosts.get(destination)) is None:
            with self._lock:
                host = self._hosts.setdefault(destination, Host(destination[0], self._lock, self._ceilings))
        return Permit(host, request, rules, standing, now)

    def paces(self, now: float) -> tuple[Pace, ...]:
        with self._lock:
            pacers = list(self._ceilings.values())
            for host in self._hosts.values():
                host.pacers.forget_recovered(now)
                pacers += host.pacers.all()
            return tuple(pace for pacer in pacers if (pace := pacer.pace()).rate < float("inf"))

"""Token buckets for tables, indexes and partition keys.

A request is admitted while a unit is left and pays afterwards, so a large one overdraws.
"""

import random
from dataclasses import dataclass

from dynamo_retry import clock
from dynamo_retry.testing import checks
from dynamo_retry.testing.wire import KEY_RANGE, LIMITS, Json, ServiceError, reason_for, throttled

_ROUTER_SECONDS = 2.0  # between two refills of a router's bucket


@dataclass(frozen=True)
class Limits:
    read: float | None
    write: float | None
    per_key: float | None
    burst: float
    limit: str
    reasons: bool
    banked: float | None
    routers: int

    def __post_init__(self) -> None:
        for name in ("read", "write", "per_key", "banked"):
            if getattr(self, name) is not None:
                checks.amount(name, getattr(self, name))
        checks.amount("burst", self.burst)
        checks.whole("routers", self.routers, 1, 1000)
        checks.one_of("limit", self.limit, LIMITS)


@dataclass(frozen=True)
class Scope:
    table: str
    index: str | None
    write: bool
    partition: Json | None  # the partition key's value, where it is known


class _Bucket:
    def __init__(self, rate: float, burst: float) -> None:
        self.rate = rate
        self.size = self.balance = max(rate * burst, 1.0) if rate else 0.0
        self.at = clock.now()

    def refill(self) -> float:
        now = clock.now()
        self.balance = min(self.size, self.balance + (now - self.at) * self.rate)
        self.at = now
        return self.balance

    def admits(self, least: float) -> bool:
        return self.refill() >= least - 1e-9  # a wait of exactly one unit's time must be enough

    def take(self, units: float) -> None:
        self.balance = self.refill() - units


class _Routed(_Bucket):
    """Each request meets one of many routers, which fill their own buckets from this one every few seconds.

    That is how DynamoDB's 2022 USENIX paper describes it. Near the limit, refusals then look partly random.
    """

    def __init__(self, rate: float, burst: float, routers: int, chance: random.Random) -> None:
        super().__init__(rate, max(burst, _ROUTER_SECONDS))
        self._chance, self._router = chance, 0
        self._balances, self._due = [0.0] * routers, [self.at] * routers

    def admits(self, least: float) -> bool:
        self._router = router = self._chance.randrange(len(self._balances))
        if (now := clock.now()) >= self._due[router]:
            portion = self.rate * _ROUTER_SECONDS / len(self._balances)
            granted = max(0.0, min(self.refill(), 1.25 * max(portion, 1.0) - self._balances[router]))
            self.balance -= granted
            self._balances[router] += granted
            self._due[router] = now + _ROUTER_SECONDS * self._chance.uniform(0.75, 1.25)
        return self._balances[router] >= least - 1e-9

    def take(self, units: float) -> None:
        self._balances[self._router] -= units


class Capacity:
    def __init__(self, seed: int) -> None:
        self._chance = random.Random(seed)
        self._limits: dict[tuple[str, str | None], Limits] = {}
        self._shared: dict[tuple[str, str | None, bool], _Bucket] = {}
        self._per_key: dict[tuple[str, str | None, bool, str], _Bucket] = {}
        self._sweep_at = 1024

    def set(self, table: str, index: str | None, limits: Limits) -> None:
        self._limits[table, index] = limits
        self._per_key = {key: bucket for key, bucket in self._per_key.items() if key[:2] != (table, index)}
        for write, rate in ((False, limits.read), (True, limits.write)):
            old = self._shared.pop((table, index, write), None)
            if rate is not None:
                routed = limits.routers > 1
                new = (
                    _Routed(rate, limits.burst, limits.routers, self._chance) if routed else _Bucket(rate, limits.burst)
                )
                self._shared[table, index, write] = new
                if limits.banked is not None:
                    new.balance = min(new.size, rate * limits.banked)
                elif old:  # a change is not a free refill: only added room arrives full
                    new.balance = min(new.size, old.refill() + max(0.0, new.size - old.size))

    def refusal(self, scope: Scope, least: float) -> ServiceError | None:
        for bucket, limit in self._buckets(scope):
            if not bucket.admits(least):
                limits = self._limits[scope.table, scope.index]
                reason = reason_for(limit, scope.write, scope.index) if limits.reasons else None
                # A hot key's code tells the billing mode: it is the table's own code unless that is on demand.
                code = LIMITS[limits.limit][0]
                if limit == KEY_RANGE and code == "RequestLimitExceeded":
                    code = "ThrottlingException"
                return throttled(reason, scope.table, scope.index, code)
        return None

    def charge(self, scope: Scope, units: float) -> None:
        for bucket, _ in self._buckets(scope):
            bucket.take(units)

    def _buckets(self, scope: Scope) -> list[tuple[_Bucket, str]]:
        limits = self._limits.get((scope.table, scope.index))
        if limits is None:
            return []
        buckets = []
        if limits.per_key is not None and scope.partition is not None:
            key = (scope.table, scope.index, scope.write, repr(scope.partition))
            if key not in self._per_key:
                self._sweep()
                self._per_key[key] = _Bucket(limits.per_key, limits.burst)
            buckets.append((self._per_key[key], KEY_RANGE))
        if shared := self._shared.get((scope.table, scope.index, scope.write)):
            buckets.append((shared, limits.limit))
        return buckets

    def _sweep(self) -> None:
        """A full bucket is the same as none, so a long run over many keys stays small."""
        if len(self._per_key) >= self._sweep_at:
            self._per_key = {key: bucket for key, bucket in self._per_key.items() if bucket.refill() < bucket.size}
            self._sweep_at = max(1024, 2 * len(self._per_key))

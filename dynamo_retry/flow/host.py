"""Everything that is learned about one host, as one account sees it."""

import math
import re
import threading
from collections.abc import Hashable, Sequence
from urllib.parse import urlsplit

from dynamo_retry.bounded import Bounded
from dynamo_retry.flow.ceilings import Ceilings
from dynamo_retry.flow.costs import Costs
from dynamo_retry.flow.gates import Gates
from dynamo_retry.flow.latency import HedgeBudget, Latency
from dynamo_retry.flow.pacer import Pacer
from dynamo_retry.flow.pacers import Pacers
from dynamo_retry.policy.entries import Entry
from dynamo_retry.policy.extras import Extras
from dynamo_retry.policy.request import Request
from dynamo_retry.policy.rules import Rules, Urgency

_AWS_HOST = r".*\.(amazonaws\.com(\.cn)?|amazonaws\.eu|api\.aws)"
_DENIED_SECONDS = 600.0  # the denial may have been of the whole call, and policies change


class Host:
    """The parts, and the lock that guards them. It is never held across a wait or a callback."""

    def __init__(self, url: str, lock: threading.RLock, ceilings: "Bounded[Hashable, Pacer]") -> None:
        self.lock = lock
        self.gates, self.pacers, self.ceilings = Gates(), Pacers(), Ceilings(ceilings)
        self.costs, self.hedges = Costs(), HedgeBudget()
        self.latencies: Bounded[Hashable, Latency] = Bounded()
        self._denied: Bounded[Hashable, float] = Bounded()
        self.key_names = self.pacers.hot_keys.key_names
        self.answered_at = -math.inf  # when a call last succeeded
        self._known_to_exist = bool(re.fullmatch(_AWS_HOST, urlsplit(url).hostname or ""))

    @property
    def exists(self) -> bool:
        """False for an `endpoint_url` that has never answered, which may simply be wrong."""
        return self._known_to_exist or self.answered_at > -math.inf

    def note_reply(self) -> None:
        self._known_to_exist = True

    def watches(self, request: Request) -> bool:
        """Whether a gate or a pacer may have to do with it. Needs no lock."""
        if not (self.gates.by_tables or self.pacers.tables):
            return False
        return self.gates.concern(request) or not self.pacers.tables.isdisjoint(request.tables)

    def note_success(self, read_weight: float, now: float) -> None:
        """Needs no lock."""
        self.answered_at = now
        self.hedges.earn(read_weight)

    def new_latency(self, request: Request) -> Latency:
        with self.lock:
            return self.latencies.setdefault(request.row, Latency())

    def pacers_for(self, entries: Sequence[Entry], rules: Rules) -> dict[Pacer, list[Entry]]:
        own = self.pacers.background(entries) if rules.urgency is Urgency.BACKGROUND else {}
        return own | self.pacers.learned(entries)

    def ceilings_for(self, entries: Sequence[Entry], rules: Rules, now: float) -> dict[Pacer, list[Entry]]:
        return self.ceilings.covering(rules.settings.limits, entries, self.costs.local_indexes, now)

    def deny(self, request: Request, extras: Extras, now: float) -> None:
        """An IAM policy can forbid the parameters that we add."""
        self._denied.update({(request.tables, name): now + _DENIED_SECONDS for name in extras})

    def allowed(self, request: Request, extras: Extras, now: float) -> Extras:
        return frozenset(name for name in extras if now >= self._denied.get((request.tables, name), now))

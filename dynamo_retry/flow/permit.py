"""One attempt's way through the gates, pacers and ceilings."""

import math
from collections.abc import Mapping
from typing import Any

from dynamo_retry.flow import accounting, admission, ceilings
from dynamo_retry.flow.admission import Hold, Overrun, Verdict
from dynamo_retry.flow.checkpoints import AtGate, AtPacer, Checkpoint
from dynamo_retry.flow.gates import sort_of
from dynamo_retry.flow.host import Host
from dynamo_retry.flow.messages import Describe, Receipt, Result, Shed, Standing, TimeLeft, Wait
from dynamo_retry.flow.pacer import Pacer
from dynamo_retry.policy import extras
from dynamo_retry.policy.backoff import Stop
from dynamo_retry.policy.entries import total_units
from dynamo_retry.policy.operations import PUT_ITEM
from dynamo_retry.policy.request import Request
from dynamo_retry.policy.rules import Rules, Urgency

_SHORTEST_NAP, _WHOLE_NAP, _LONGEST_NAP = 0.001, 0.1, 0.75


class Permit:
    """Ask it until it says go, and then settle it once. If nothing is sent after all, cancel it."""

    _checkpoints: list[Checkpoint] | None = None  # made when it is first asked
    _at_pacers: Mapping[Pacer, AtPacer] = {}
    _passed = 0

    def __init__(self, host: Host, request: Request, rules: Rules, standing: Standing, now: float) -> None:
        self._host, self._request, self._rules, self._standing, self._entered_at = host, request, rules, standing, now
        self._latency = host.latencies.get(request.row) or host.new_latency(request)
        self.is_free = not ((rules.metered and rules.meters(request)) or host.watches(request))  # nothing holds it up

    @property
    def hedge_after(self) -> float:
        """Seconds of silence after which to ask for a copy."""
        return self._rules.hedge_after or self._latency.hedge_delay

    @property
    def host_exists(self) -> bool:
        return self._host.exists

    def reply_time(self, now: float) -> float:
        """How long such requests have just been taking."""
        return self._latency.recent(now)

    def ask(self, left: TimeLeft, now: float) -> Wait | Describe | Shed | None:
        """None means go."""
        with self._host.lock:
            if self._checkpoints is None:
                if errand := self._host.ceilings.lookup(self._rules.settings.limits, self._request.entries, now):
                    return errand if min(left) > 0 else Shed(Stop.DEADLINE)
                self._checkpoints = self._plan(now)
            for checkpoint in self._checkpoints[self._passed :]:
                if (wait := checkpoint.wait(now)) and (step := self._admit(checkpoint, wait, left, now)):
                    return step
                self._passed += 1
        return None

    def described(self, table: str, answer: Mapping[str, Any] | Exception, now: float) -> None:
        with self._host.lock:
            self._host.ceilings.described(table, answer, now)

    def extras(self, wanted: extras.Extras, now: float) -> extras.Extras:
        """What to add to the request: what the caller wants and what the pacers need, unless IAM has denied it."""
        request, background = self._request, self._rules.urgency is Urgency.BACKGROUND
        with self._host.lock:
            if ceilings.may_cover(self._rules.settings.limits, request.entries):
                wanted |= {extras.CAPACITY, extras.STORED_ITEM}
            elif (
                self._rules.paced
                and _needs_report(request)
                and (background or self._host.pacers.learned(request.entries))
            ):
                wanted |= {extras.CAPACITY}
            return extras.missing(request, self._host.allowed(request, wanted, now))

    def take_copy(self, now: float) -> bool:
        """Whether a second copy of this read may be sent. If so, it is paid for."""
        host, request = self._host, self._request
        with host.lock:
            limits = host.ceilings_for(request.entries, self._rules, now)
            if (
                any(gate.queue for gate in host.gates.of(request, now))
                or any(pacer.is_pacing(now) for pacer in host.pacers_for(request.entries, self._rules))
                or any(ceiling.queue.is_busy(now) for ceiling in limits)
                or not host.hedges.spend(self._latency.weight)
            ):
                return False
            for ceiling, entries in limits.items():
                ceiling.queue.charge(host.costs.estimate(request).factor * total_units(entries), now)
        return True

    def copy_lost(self) -> None:
        self._host.hedges.lost(self._latency.weight)

    def cancel(self, now: float) -> None:
        with self._host.lock:
            for checkpoint in self._checkpoints or ():
                checkpoint.cancel(now)

    def settle(self, result: Result, now: float) -> Receipt:
        if result.failure is None:
            self._learn(result.reply, result.size, result.seconds, now)
        with self._host.lock:
            return accounting.settle(self._host, self._request, self._rules, result, self._at_pacers, now)

    def settle_quietly(self, reply: Mapping[str, Any], size: int, seconds: float, now: float) -> bool:
        """For a free permit's success, and without the lock. False if trouble has begun since, and nothing was done."""
        if self._host.watches(self._request):
            return False
        self._learn(reply, size, seconds, now)
        return True

    def _learn(self, reply: Mapping[str, Any], size: int, seconds: float, now: float) -> None:
        host, request = self._host, self._request
        self._latency.add(seconds, size, now)
        host.note_success(self._latency.weight if request.reads else 0, now)
        if request.operation.keyed and request.table not in host.key_names:
            with host.lock:
                host.pacers.hot_keys.learn_key_name(request, reply)

    def _plan(self, now: float) -> list[Checkpoint]:
        """The gates, then the pacers, and last the ceilings, so that nothing bunches up behind those."""
        host, request, rules = self._host, self._request, self._rules
        host.pacers.forget_recovered(now)
        gates = [gate for gate in host.gates.of(request, now) if gate.queue and rules.gated]
        risky = bool(gates) and rules.risks_unknown_outcome(request)
        # What cannot reach the host cannot be applied, so no probe of the host is risky.
        at_gates = [
            AtGate(gate, sort_of(request, rules, gate), self._standing, risky=gate.table is not None and risky)
            for gate in gates
        ]
        pacers = host.pacers_for(request.entries, self._rules) if rules.paced else {}
        pacers = {
            p: entries for p, entries in pacers.items() if p.is_pacing(now) and host.pacers.holds(p, rules.urgency)
        }
        limits, cost = host.ceilings_for(request.entries, self._rules, now), host.costs.estimate(request)
        self._at_pacers = {
            pacer: AtPacer(
                pacer,
                total_units(entries),
                cost,
                rules.urgency,
                self._standing,
                firm=pacer in limits or rules.urgency is Urgency.BACKGROUND,
            )
            for pacer, entries in (pacers | limits).items()
        }
        return [*at_gates, *self._at_pacers.values()]

    def _admit(self, checkpoint: Checkpoint, wait: float, left: TimeLeft, now: float) -> Wait | Shed | None:
        rules, waited, counts = self._rules, now - self._entered_at, True
        if isinstance(checkpoint, AtGate):
            futile_at = self._host.gates.futile_at(checkpoint.gate, self._request, rules, self._host.answered_at)
            # A safe call that has no time left is sent, but a risky one fails. That must not rest on old news.
            if checkpoint.hold is Hold.OUTAGE or checkpoint.gate.has_failed_since(self._entered_at):
                left = left._replace(soft=min(left.soft, futile_at - now))
        elif rules.patient:
            left, counts = left._replace(soft=math.inf), False
        problem = admission.overrun(wait, waited, left, rules.max_queue_wait)
        verdict = admission.verdict(checkpoint.hold, problem)
        if verdict is Verdict.SHED:
            return checkpoint.shed(Stop.QUEUE if problem is Overrun.QUEUE_LIMIT else Stop.DEADLINE)
        if verdict is Verdict.GO:
            checkpoint.jump(now)
            return None
        # The rate may rise meanwhile, most of all at first, so a long wait is taken in parts.
        nap = wait if wait <= _WHOLE_NAP else min(wait / 2, _WHOLE_NAP + waited / 2, _LONGEST_NAP)
        return Wait(min(max(nap, _SHORTEST_NAP), *left), counts, checkpoint.cause)


def _needs_report(request: Request) -> bool:
    """A learned rate can do with an estimate: a put shows its size, and the caller's own token or choice stays."""
    known = request.operation is PUT_ITEM or not request.entries
    return not (known or request.has_token or extras.CAPACITY in request.params)

"""Tells the gates, the pacers and the ceilings what became of an attempt. Use it with the lock held."""

from collections.abc import Mapping, Sequence

from dynamo_retry.flow.checkpoints import AtPacer
from dynamo_retry.flow.controller import Sample
from dynamo_retry.flow.host import Host
from dynamo_retry.flow.messages import Receipt, Result
from dynamo_retry.flow.pacer import Pacer
from dynamo_retry.policy.backoff import Turn
from dynamo_retry.policy.classification import ACCESS_DENIED, Failure, Kind
from dynamo_retry.policy.entries import Entry, total_units
from dynamo_retry.policy.request import Request
from dynamo_retry.policy.rules import Rules, Urgency


def settle(
    host: Host, request: Request, rules: Rules, result: Result, passed: Mapping[Pacer, AtPacer], now: float
) -> Receipt:
    """`passed` has the pacers at which the attempt paid an estimate."""
    failure = result.failure
    if failure and failure.response:
        host.note_reply()
    if failure and failure.kind in (Kind.TRANSIENT, Kind.UNREACHABLE) and not result.reply:
        return _unanswered(host, request, rules, failure, result, now)
    if failure and failure.code == ACCESS_DENIED:
        host.deny(request, result.extras, now)
    outages = host.gates.answered(request, now) if not failure or failure.response or result.reply else []

    def sample(pacer: Pacer, units: float, items: int) -> Sample:
        live, bulk = (
            pacer.queue.first_attempts(urgency) + host.pacers.backing_off(pacer.scope, urgency, result.seniority, now)
            for urgency in (Urgency.LIVE, Urgency.BULK)
        )
        waited = pacer in passed and passed[pacer].waited
        return Sample(units, items, now - result.seconds, waited, rules.urgency is Urgency.LIVE, live, not live + bulk)

    billed, throttled = _split(request, result)
    factors = host.costs.learn(request, result, billed)
    ceilings = host.ceilings_for(billed, rules, now)
    covering = host.pacers_for(billed, rules) | ceilings
    for pacer in {**covering, **passed}:
        entries = covering.get(pacer, ())
        units = sum(entry.units * factors[entry.scope] for entry in entries)
        # A call that did not have to queue still counts against a ceiling, and against bulk work that waits.
        if pacer in passed or pacer in ceilings or pacer.queue.has_bulk_waiting:
            pacer.queue.charge(units - (passed[pacer].paid if pacer in passed else 0), now)
        if units and pacer not in ceilings:  # a ceiling has nothing to learn
            pacer.accepted(sample(pacer, units, len(entries)), now)

    turn, others_served = Turn(), False
    if result.seniority is not None and rules.settings.pacing and request.entries:
        scope = request.entries[0].scope
        order = host.pacers.order(scope, rules.urgency, now)
        if failure and throttled:
            factor = host.costs.estimate(request).factor
            for pacer, refused in host.pacers.blame(throttled, failure, rules.urgency, result.seniority, now).items():
                pacer.refused(sample(pacer, factor * total_units(refused), len(refused)), failure, now)
            due, others_served = order.refused(result.seniority, now)
            live_ahead = rules.urgency is not Urgency.LIVE and host.pacers.backing_off(scope, Urgency.LIVE, None, now)
            turn = Turn(due, gives_way=bool(live_ahead))
        else:
            order.accepted(result.seniority, now)

    # Background work always counts as paced, so that it can show its progress from the start.
    paced = rules.urgency is Urgency.BACKGROUND or any(pacer.has_paced for pacer in covering)
    if not (paced and billed and result.reply):
        return Receipt(turn, others_served, outages=outages)
    units = sum(entry.units * factors[entry.scope] for entry in billed)
    return Receipt(
        turn, others_served, outages=outages, items=result.reply.get("ScannedCount", len(billed)), units=units
    )


def _unanswered(host: Host, request: Request, rules: Rules, failure: Failure, result: Result, now: float) -> Receipt:
    """What was paid stays paid, since the request may have been run."""
    maybe_misspelled = failure.kind is Kind.UNREACHABLE and not host.exists
    # A short deadline says more about its caller than about the table.
    cut_short = failure.abandoned and result.seconds < rules.client.read_timeout / 2
    if result.seniority is None or not rules.settings.pacing or maybe_misspelled or cut_short or failure.is_local:
        return Receipt()
    gates = host.gates
    outages = gates.failed(request, rules, failure, result.seniority, now)
    futile = any(now >= gates.futile_at(gate, request, rules, host.answered_at) for gate in gates.of(request, now))
    return Receipt(futile=futile, outages=outages)


def _split(request: Request, result: Result) -> tuple[Sequence[Entry], Sequence[Entry]]:
    """The entries that were billed, and those that were throttled."""
    failure, entries = result.failure, request.entries
    if failure is None or result.reply:
        return _without(entries, result.left), result.throttled
    if failure.kind is not Kind.THROTTLE:
        return entries if failure.is_billed else (), ()
    if len(failure.entry_kinds) == len(entries):  # a cancellation says which of its actions were throttled
        return (), [entry for entry, kind in zip(entries, failure.entry_kinds, strict=True) if kind is Kind.THROTTLE]
    return (), entries


def _without(entries: Sequence[Entry], left: Sequence[Entry]) -> Sequence[Entry]:
    """Entries of one scope and cost are as good as each other here, which saves comparing items."""
    spare = [entry[:2] for entry in left]
    kept = []
    for entry in entries:
        if entry[:2] in spare:
            spare.remove(entry[:2])
        else:
            kept.append(entry)
    return kept

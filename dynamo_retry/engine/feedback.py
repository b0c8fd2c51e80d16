"""Tells the gate, the timeouts and the pacers what became of an attempt."""

from collections.abc import Mapping, Sequence
from typing import Any

from dynamo_retry.engine.call import Call
from dynamo_retry.flow.demand import Entry, within
from dynamo_retry.flow.pacer import Load, Pacer
from dynamo_retry.policy.classification import Failure, Kind
from dynamo_retry.telemetry.records import OutageRecord

_TIMEOUTS = ("ReadTimeoutError", "ConnectTimeoutError")


def answered(call: Call, now: float) -> None:
    """The endpoint is up, whatever it said."""
    endpoint, gate = call.endpoint, call.endpoint.gate
    endpoint.proven = True
    endpoint.timeouts.answered(call.operation, now - call.sent_at, now)
    if gate.failures or gate.line:
        with call.state.lock:
            ended, seconds = gate.answered(now), now - gate.since
        if ended:
            call.state.stream.emit(OutageRecord(started=False, seconds=seconds), call.settings)


def failed(call: Call, failure: Failure, now: float) -> None:
    if failure.kind in (Kind.TRANSIENT, Kind.UNREACHABLE):
        _unanswered(call, failure, now)
    elif failure.response:
        answered(call, now)
        refused = call.demand() if failure.kind is Kind.THROTTLE else []
        if len(failure.entry_kinds) == len(refused):
            refused = [each for each, kind in zip(refused, failure.entry_kinds, strict=True) if kind is Kind.THROTTLE]
        # A failed condition and a conflict are paid for; a throttled request is not.
        account(call, [] if failure.kind is Kind.THROTTLE else call.demand(), (), refused, failure, {}, now)


def account(
    call: Call,
    sent: Sequence[Entry],
    left: Sequence[Entry],
    refused: Sequence[Entry],
    failure: Failure | None,
    reply: Mapping[str, Any],
    now: float,
) -> None:
    """Of `sent`, all but `left` used capacity. `refused` were throttled."""
    pacers, retry = call.endpoint.pacers, call.failure is not None
    with call.state.lock:
        price = call.price
        factor = price.factor
        least = _units(sent) - _units(left)
        if least > 0 and (reported := _reported_units(call, reply)):
            factor = max(1.0, reported / least)
            price.learn(factor)
        taken: dict[Pacer, Load] = {}
        undone = pacers.covering(left, retry)
        for learner, covered in pacers.covering(sent, retry).items():
            rest = undone.get(learner, ())
            taken[learner] = load = Load(factor * (_units(covered) - _units(rest)), len(covered) - len(rest))
            if load.items > 0 and load.units > 0:
                learner.accepted(load, call.sent_at, learner in call.paid, now)
        for pacer, paid in call.paid.items():
            if pacer in taken:
                used = taken[pacer].units
            else:  # a ceiling, or a request that was refused whole
                used = factor * (_units(within(pacer.scope, sent)) - _units(within(pacer.scope, left)))
            pacer.line.charge(used - paid)
        if failure is None or not (refused and call.settings.pacing):
            return
        for scope, entries in pacers.blame.assign(refused, failure.reasons, call.troubled().serial, now).items():
            load = Load(price.factor * _units(entries), len(entries))
            # Until there is a measurement, one such request for each BASE_DELAY.
            learner = pacers.pacer_for(scope, load.units / max(call.settings.base_delay, 0.001), call.sent_at, now)
            learner.refused(load, taken.get(learner, Load()), failure, call.sent_at, learner in call.paid, now)


def _unanswered(call: Call, failure: Failure, now: float) -> None:
    endpoint = call.endpoint
    if failure.code in _TIMEOUTS:
        call.timed_out = call.timeout
        endpoint.timeouts.timed_out(call.timeout, call.sent_at, now)
        reading, own = failure.code == _TIMEOUTS[0], call.client
        if call.timeout < own.read_timeout if reading else call.connect_timeout < own.connect_timeout:
            return  # our own impatience is no evidence of an outage
    if failure.response:
        endpoint.proven = True
    if call.settings.pacing and (endpoint.proven or failure.kind is Kind.TRANSIENT):
        with call.state.lock:
            started, seconds = endpoint.gate.failed(call.troubled().serial, now), now - endpoint.gate.since
        if started:
            call.state.stream.emit(OutageRecord(started=True, seconds=seconds), call.settings)


def _units(entries: Sequence[Entry]) -> float:
    return sum(entry.units for entry in entries)


def _reported_units(call: Call, reply: Mapping[str, Any]) -> float:
    reported = reply.get("ConsumedCapacity") or []
    parts = reported if isinstance(reported, list) else [reported]
    # What a write costs its indexes is not the table's capacity.
    return float(sum((part if call.reads else part.get("Table", part)).get("CapacityUnits", 0) for part in parts))

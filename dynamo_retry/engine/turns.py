"""The waits before an attempt: backoff, the outage gate, then each pacer. If its turn never comes, the call stops."""

import math
from collections.abc import Generator

from dynamo_retry import clock
from dynamo_retry.engine.call import Call
from dynamo_retry.flow.demand import Entry, Scope, within
from dynamo_retry.flow.line import Line, Price
from dynamo_retry.flow.pacer import Pacer
from dynamo_retry.policy.backoff import Stop
from dynamo_retry.policy.batches import OPERATIONS as BATCH_OPERATIONS

Waits = Generator[float, None, None]

_SHORTEST_NAP, _WHOLE_NAP, _LONGEST_NAP = 0.001, 0.1, 0.75


def may_wait(call: Call) -> bool:
    """A quick test that lets a healthy call skip `take_turn`."""
    endpoint = call.endpoint
    if endpoint.gate.line or call.settings.limits:
        return True
    if endpoint.pacers.by_scope and endpoint.pacers.may_cover(call.request):
        return True
    return call.block_end < math.inf and call.started >= call.latest_start(call.started)


def take_turn(call: Call, backoff: float = 0.0) -> Waits:
    if backoff:
        yield from _nap(call, backoff)
    line = call.endpoint.gate.line  # read once, since another thread may end the outage
    if line and call.settings.pacing and call.attempt_limit.attempts > 1:
        yield from _pass_gate(call, line)
    call.paid = paid = {}
    queued_at = clock.now()
    for pacer, entries in _pacers_for(call).items():
        units = yield from _pass_pacer(call, pacer, sum(entry.units for entry in entries), queued_at)
        if call.stop:
            break
        paid[pacer] = units
    now = clock.now()
    # A wait that was planned to end in time is forgiven a timer's lateness.
    if not call.stop and now >= (call.end if call.history else call.latest_start(now)):
        call.stop = Stop.DEADLINE
    if call.stop:
        with call.state.lock:  # nothing is sent, so others may have what it took
            for pacer, units in paid.items():
                pacer.line.charge(-units)
    elif paid:
        call.ask_for_capacity()


def _pacers_for(call: Call) -> dict[Pacer, list[Entry]]:
    pacers, limits = call.endpoint.pacers, call.settings.limits
    found: dict[Pacer, list[Entry]] = {}
    if not (pacers.by_scope or limits):
        return found
    entries, now = call.demand(), clock.now()
    with call.state.lock:
        pacers.forget_recovered(now)
        if _is_paced(call):
            covering = pacers.covering(entries, retry=call.failure is not None)
            found.update((pacer, covered) for pacer, covered in covering.items() if pacer.is_pacing)
        for limit in limits:
            if covered := within(Scope(*limit[:3]), entries):
                found[call.state.ceiling(limit, now)] = covered
    return found


def _is_paced(call: Call) -> bool:
    """A call with one attempt is meant to fail fast, unless MAX_QUEUE_WAIT says how long it may queue."""
    return call.settings.pacing and (call.attempt_limit.attempts > 1 or call.settings.max_queue_wait != "auto")


def _nap(call: Call, seconds: float) -> Waits:
    start = clock.now()
    yield seconds
    call.troubled().waited += clock.now() - start


def _until_next_look(wait: float, waited: float) -> float:
    """The rate may rise meanwhile, most of all at first, so a long wait is taken in parts."""
    return max(wait, _SHORTEST_NAP) if wait <= _WHOLE_NAP else min(wait / 2, _WHOLE_NAP + waited / 2, _LONGEST_NAP)


def _pass_gate(call: Call, line: Line) -> Waits:
    """Nobody is turned away here: a call that cannot wait any longer makes its attempt, and gets the real error."""
    gate, lock, queued_at = call.endpoint.gate, call.state.lock, clock.now()
    with lock:
        gate.forget_if_quiet(queued_at)
        ticket = line.join(1, Price(), queued_at)
    try:
        while True:
            with lock:
                now = clock.now()
                left = min(call.latest_start(now), gate.since + call.budget if gate.down else math.inf) - now
                if left <= _SHORTEST_NAP or gate.line is not line or not (wait := line.wait(ticket, now)):
                    return
            yield from _nap(call, min(_until_next_look(wait, now - queued_at), left))
    finally:
        with lock:
            line.leave(ticket)


def _pass_pacer(call: Call, pacer: Pacer, least: float, queued_at: float) -> Generator[float, None, float]:
    """Returns the units that the call was charged."""
    line, lock, setting = pacer.line, call.state.lock, call.settings.max_queue_wait
    queue_end = math.inf if setting == "auto" else queued_at + setting
    is_batch = call.operation in BATCH_OPERATIONS
    divisible = is_batch and pacer.cause is not None
    # A bulk load into a small table must be slow, not fail, however many threads share the queue.
    patient = is_batch and call.settings.deadline == "auto"
    patient = patient and (not divisible or pacer.accepted_at > queued_at - call.allowance)
    with lock:
        looked_at = clock.now()
        ticket = line.join(least, call.price, looked_at, retry=call.failure is not None, divisible=divisible)
    try:
        while True:
            with lock:
                now = clock.now()
                if patient:
                    call.restart_deadline(call.progressed_at + now - looked_at)
                if not (wait := line.wait(ticket, now)):
                    return ticket.units
                pacer.needed_at = looked_at = now
                history = call.troubled()
                if pacer.cause:
                    history.met(pacer.cause)
                left = call.block_end - now if patient else call.latest_start(now) - now
                # These try their luck after half of their time, and are not shed: any part of a batch is progress, a
                # resend can end a doubt, and a lone caller should not fail on a mere guess.
                lone_guess = line.waiters == 1 and not pacer.is_sure
                ventures = pacer.cause is not None and (divisible or call.doubt is not None or lone_guess)
                if ventures:
                    left = (left - (now - queued_at)) / 2
                too_long = now + wait > queue_end
                if ventures and (call.doubt if too_long else left <= _SHORTEST_NAP):
                    line.charge(ticket.units)
                    return ticket.units
                if too_long:
                    call.stop = Stop.QUEUE
                elif not ventures and (left <= _SHORTEST_NAP or (wait > left and pacer.is_sure)):
                    call.stop = Stop.DEADLINE
            if call.stop:
                call.shed_by, pacer.shed_at = pacer, now
                return 0.0
            yield from _nap(call, min(_until_next_look(wait, now - queued_at), left))
    finally:
        with lock:
            line.leave(ticket)

"""The life of a call. It yields what should happen, and the hooks make it happen: sync and async share all of this."""

from collections.abc import Generator
from typing import Any

from dynamo_retry import clock
from dynamo_retry.engine import ending, records
from dynamo_retry.engine.call import Call
from dynamo_retry.engine.ending import Ending
from dynamo_retry.engine.steps import Attempt, Halt
from dynamo_retry.flow.messages import Describe, Receipt, Shed, Wait
from dynamo_retry.flow.permit import Permit
from dynamo_retry.policy import extras
from dynamo_retry.policy.backoff import Circumstances, Stop
from dynamo_retry.policy.classification import Failure, Kind, interruption

# An Attempt is answered with an Outcome or a Halt, a Describe with the table's description or an error.
Life = Generator[Attempt | Wait | Describe, Any, Ending]


def life(call: Call, under_way: Attempt | None = None) -> Life:
    """From the first wait to the ending. With `under_way`, it takes over a call whose attempt has been sent already."""
    rules, progress = call.rules, call.progress
    while True:
        permit = call.flow.enter(call.destination, progress.request, rules, progress.standing, clock.now())
        if not under_way and (shed := (yield from _wait_for_turn(call, permit))):
            progress.note_cause(shed.cause)
            return ending.choose(call, shed.stop, shed)

        attempt, under_way = under_way or _plan(call, permit, clock.now()), None
        outcome = yield attempt
        now = clock.now()
        if isinstance(outcome, Halt):
            permit.cancel(now)
            progress.note_halt(outcome.failure)
            return ending.choose(call, outcome.stop)

        receipt = permit.settle(progress.note(attempt, outcome), now)
        if outcome.copied and not outcome.copy_won:
            permit.copy_lost()
        if receipt.outages or receipt.units:
            records.of_receipt(call, receipt)
        if progress.finished:
            return ending.FINISHED

        _count_time(call, outcome.seconds, receipt, now)
        # With no failure, a batch was only cut by the size of its reply.
        if progress.failure and not progress.extras_denied:
            wait = _backoff(call, permit, progress.failure, receipt, now)
            if isinstance(wait, Stop):
                return ending.choose(call, wait)
            records.of_retry(call, progress.failure, wait, now)
            yield from _sleep(call, Wait(wait))


def _wait_for_turn(call: Call, permit: Permit) -> Generator[Wait | Describe, Any, Shed | None]:
    """At the outage gates, the pacers and the ceilings. Returns why the attempt must not be sent, if so."""
    deadline, admitted = call.deadline, False
    try:
        while True:
            now = clock.now()
            left = deadline.left(_latest_start(call, permit, now), now)
            if deadline.token_has_expired(now):  # the process was frozen
                return Shed(Stop.TOKEN)
            # A wait that was planned to end in time is forgiven a timer's lateness.
            if now >= deadline.cutoff or (left.hard <= 0 and not call.progress.troubled):
                return Shed(Stop.DEADLINE)
            step = None if permit.is_free else permit.ask(left, now)
            if isinstance(step, Wait):
                yield from _sleep(call, step)
            elif isinstance(step, Describe):
                permit.described(step.table, (yield step), clock.now())
            else:
                admitted = step is None
                return step
    finally:
        if not admitted:  # an interrupt or a cancelled task gives up its place too
            permit.cancel(clock.now())


def _sleep(call: Call, wait: Wait) -> Generator[Wait, None, None]:
    if wait.seconds:
        start = clock.now()
        yield wait
        call.progress.note_wait(clock.now() - start)
        call.progress.note_cause(wait.cause)
        call.deadline.count_wait(wait.seconds if wait.counts else 0)


def _plan(call: Call, permit: Permit, now: float) -> Attempt:
    rules, progress, cutoff = call.rules, call.progress, call.deadline.cutoff
    request, added = progress.request, extras.NONE
    if progress.sent and request.has_token and not progress.extras_denied:
        added = progress.last_extras  # a token forbids any change between attempts
    elif progress.ambiguous and rules.settings.unsafe_writes != "resend" and not request.has_token:
        added = permit.extras(frozenset([extras.STORED_ITEM]), now)  # if the resend fails, this shows against what
    elif not permit.is_free:
        added = permit.extras(extras.NONE, now)
    body = extras.added_to(request, added) if added else request.body
    return Attempt(request, rules, permit, now, cutoff, _latest_start(call, permit, now), added, body)


def _latest_start(call: Call, permit: Permit, now: float) -> float:
    progress = call.progress
    cautious = not (progress.request.reads or progress.ambiguous)
    troubled = progress.troubled or not permit.is_free
    return call.deadline.latest_start(permit.reply_time(now), cautious=cautious, troubled=troubled)


def _count_time(call: Call, seconds: float, receipt: Receipt, now: float) -> None:
    deadline, progress = call.deadline, call.progress
    deadline.count_attempt(seconds)
    if progress.request.has_token:
        deadline.hold_to_token(now - seconds if progress.ambiguous else None)
    if progress.advanced:
        deadline.restart(now)
    elif receipt.others_served and call.rules.patient:
        deadline.renew_allowance()


def _backoff(call: Call, permit: Permit, failure: Failure, receipt: Receipt, now: float) -> float | Stop:
    """The wait before the next attempt, or why there will be none."""
    deadline, progress = call.deadline, call.progress
    if failure.kind is Kind.PERMANENT or (call.rules.client.legacy and interruption(failure.error)):  # as stock does
        return Stop.PERMANENT
    if failure.ambiguous and not call.rules.may_resend(progress.request):
        return Stop.UNSAFE
    if receipt.futile:
        return Stop.OUTAGE
    left = min(deadline.left(_latest_start(call, permit, now), now))
    circumstances = Circumstances(
        now - deadline.restarted, left, progress.undone, not progress.advanced, permit.host_exists, receipt.turn
    )
    wait = progress.next_wait(failure, circumstances)
    return Stop.TOKEN if wait is Stop.DEADLINE and deadline.ends_with_token(now) else wait

"""How a call ends. It is chosen once, from the call's progress and the reason that it stopped."""

import enum
from typing import NamedTuple

from dynamo_retry.engine.call import Call
from dynamo_retry.flow.messages import Shed
from dynamo_retry.policy.backoff import Stop
from dynamo_retry.policy.batches import StatementBatch


class Form(enum.Enum):
    """What the caller gets."""

    RESULT = enum.auto()  # the last reply, a batch's merged ones, or the one that a write id made up for
    LAST_ERROR = enum.auto()
    AMBIGUOUS_ERROR = enum.auto()  # since a later throttle would say that nothing was written
    OUTCOME_UNKNOWN = enum.auto()
    BATCH_INCOMPLETE = enum.auto()
    NOT_SENT = enum.auto()


class Ending(NamedTuple):
    """`stop` is None if the call finished, and `shed` is there if it was turned away before an attempt."""

    form: Form
    stop: Stop | None = None
    shed: Shed | None = None


FINISHED = Ending(Form.RESULT)


def choose(call: Call, stop: Stop, shed: Shed | None = None) -> Ending:
    return Ending(_form(call), stop, shed)


def _form(call: Call) -> Form:
    rules, progress = call.rules, call.progress
    request, failure, batch = progress.request, progress.failure, progress.batch
    if failure is None and batch is None:
        return Form.NOT_SENT
    in_doubt = bool(progress.ambiguous) and rules.settings.unsafe_writes != "resend"
    has_replies = batch is not None and (batch.progressed or failure is None or failure.error is None)
    # An error of this process, such as credentials that cannot be renewed, must not pass for a partial result.
    local_error = failure is not None and failure.is_local
    if has_replies and isinstance(batch, StatementBatch):
        return Form.BATCH_INCOMPLETE if local_error else Form.RESULT
    if request.operation.remainder and rules.settings.complete_batches and (has_replies or progress.ambiguous):
        # A caller who is given the remainder resends it, which `strict` forbids after an ambiguous attempt.
        if rules.settings.complete_batches is True or local_error or (in_doubt and not rules.may_resend(request)):
            return Form.BATCH_INCOMPLETE
        if has_replies:
            return Form.RESULT
    if not in_doubt:
        return Form.LAST_ERROR
    if rules.repeats_harmlessly(request):
        return Form.LAST_ERROR if failure is progress.ambiguous[-1] else Form.AMBIGUOUS_ERROR
    return Form.OUTCOME_UNKNOWN

"""The pieces of one call."""

from typing import NamedTuple

from dynamo_retry.engine.deadline import Deadline
from dynamo_retry.engine.progress import Progress
from dynamo_retry.flow.door import Destination, Flow
from dynamo_retry.policy import transact
from dynamo_retry.policy.request import Request
from dynamo_retry.policy.rules import Rules
from dynamo_retry.policy.writes import Safety
from dynamo_retry.telemetry.stream import Stream


class State(NamedTuple):
    """Everything that one registration has learned and counted."""

    flow: Flow
    stream: Stream


class Call(NamedTuple):
    """Only `deadline` and `progress` change, each through its own methods."""

    asked: Request  # as the caller made it
    rules: Rules
    destination: Destination
    deadline: Deadline
    progress: Progress
    flow: Flow
    stream: Stream

    @property
    def as_transaction(self) -> bool:
        return self.progress.request.operation is not self.asked.operation


def begin(request: Request, rules: Rules, destination: Destination, state: State, block_end: float, now: float) -> Call:
    sent = request
    if rules.may_transact:
        sent = _with_token(request, state.stream)
    return Call(request, rules, destination, Deadline(rules, block_end, now), Progress(sent, rules), *state)


def _with_token(request: Request, stream: Stream) -> Request:
    if request.safety is Safety.REPEATABLE:
        return request
    if obstacle := transact.obstacle(request):
        stream.log.not_transactable(request.operation.name, obstacle)
        return request
    return transact.as_transaction(request)

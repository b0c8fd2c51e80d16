"""One registration, as the hooks see it."""

from collections.abc import Hashable

from dynamo_retry import settings
from dynamo_retry.blocks import Block
from dynamo_retry.bounded import Bounded
from dynamo_retry.engine.call import State
from dynamo_retry.flow.door import Flow
from dynamo_retry.policy.request import Request
from dynamo_retry.policy.rules import ClientConfig, Rules, resolve
from dynamo_retry.telemetry.stream import Stream, Subscriber


class Governor:
    """What a registration was given, and what it has learned."""

    def __init__(self, given: settings.Layer, subscribers: dict[object, Subscriber]) -> None:
        self.settings = settings.with_profile(given)
        self._given, self._subscribers = given, subscribers
        self._rules: Bounded[Hashable, Rules] = Bounded()
        self.start_afresh()

    def start_afresh(self) -> None:
        self.state = State(Flow(), Stream(self._subscribers))

    def rules(self, request: Request, client: ClientConfig, block: Block | None) -> Rules:
        changes = block.changes if block else {}
        table = request.only_table if self.settings.tables or "tables" in changes else None
        key = request.operation, request.reads, table, client, block and block.key
        if (rules := self._rules.get(key)) is None:
            given = settings.for_call(self._given, table, changes)
            rules = resolve(settings.with_profile(given), "deadline" in given, client, request.operation, request.reads)
            self._rules[key] = rules
        return rules

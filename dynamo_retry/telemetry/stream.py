"""Hands each record to the tally, the log, the metrics and the subscribers."""

import importlib
import os
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from functools import cache
from typing import Any

from dynamo_retry.errors import SettingsError
from dynamo_retry.settings import Settings
from dynamo_retry.telemetry.log import Log
from dynamo_retry.telemetry.records import CallRecord, Record
from dynamo_retry.telemetry.stats import Tally

RUN_DIRECTORY = "_DYNAMO_RETRY_RUN"  # a variable that `dynamo-retry run` sets. Not a setting, hence the underscore

Subscriber = Callable[[Record], object]
Exporter = Callable[[Record, tuple[str, str | None, str] | None], None]

_notifying = ContextVar("dynamo_retry.notifying", default=False)


def exporter(name: str) -> Exporter:
    try:
        export: Exporter = importlib.import_module(f"dynamo_retry.telemetry.{name}").export
    except ImportError as error:
        raise SettingsError(f"DYNAMO_RETRY_METRICS has {name}, which needs the package's `{name}` extra") from error
    return export


@cache
def _ledger(directory: str) -> Callable[[Any, Any], None]:
    from dynamo_retry.telemetry.ledger import Ledger  # only `dynamo-retry run` pays for the import

    return Ledger(directory).add


class Stream:
    def __init__(self, subscribers: dict[object, Subscriber]) -> None:
        directory = os.environ.get(RUN_DIRECTORY)
        self.tally, self.log = Tally(_ledger(directory) if directory else None), Log()
        self._subscribers = subscribers

    def emit(self, record: Record, settings: Settings) -> None:
        row = self.tally.troubled(record) if isinstance(record, CallRecord) else None
        self._guarded(self.log.write, record)
        for name in settings.metrics:
            self._guarded(lambda name: exporter(name)(record, row), name)
        # A subscriber that itself calls a throttled table would be called back without end.
        if self._subscribers and not _notifying.get():
            token = _notifying.set(True)
            try:
                for subscriber in self._subscribers.copy().values():
                    self._guarded(subscriber, record)
            finally:
                _notifying.reset(token)

    def _guarded(self, listener: Callable[..., object], argument: object) -> None:
        try:
            listener(argument)
        except Exception as error:
            with suppress(Exception):  # it may be the log that failed
                self.log.listener_failed(error)

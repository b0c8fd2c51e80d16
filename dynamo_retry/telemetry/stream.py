"""Hands each record to the tally, the log, the metrics and the subscribers."""

import importlib
from collections.abc import Callable

from dynamo_retry.errors import SettingsError
from dynamo_retry.settings import Settings
from dynamo_retry.telemetry.log import Log
from dynamo_retry.telemetry.records import CallRecord, Record
from dynamo_retry.telemetry.stats import Tally

Subscriber = Callable[[Record], object]
Exporter = Callable[[Record, tuple[str, str | None, str] | None], None]


def exporter(name: str) -> Exporter:
    try:
        export: Exporter = importlib.import_module(f"dynamo_retry.telemetry.{name}").export
    except ImportError as error:
        raise SettingsError(f"DYNAMO_RETRY_METRICS has {name}, which needs the package's `{name}` extra") from error
    return export


class Stream:
    def __init__(self, subscribers: dict[object, Subscriber]) -> None:
        self.tally, self.log = Tally(), Log()
        self._subscribers = subscribers

    def emit(self, record: Record, settings: Settings) -> None:
        row = self.tally.troubled(record) if isinstance(record, CallRecord) else None
        self.log.write(record)
        for name in settings.metrics:
            self._guarded(lambda name: exporter(name)(record, row), name)
        for subscriber in self._subscribers.copy().values():
            self._guarded(subscriber, record)

    def _guarded(self, listener: Callable[..., object], argument: object) -> None:
        try:
            listener(argument)
        except Exception as error:
            self.log.listener_failed(error)

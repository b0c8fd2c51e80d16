"""Hands each record to the tally, the log, the metrics and the subscribers."""

import importlib
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from typing import Protocol

from dynamo_retry.errors import SettingsError
from dynamo_retry.settings import Settings
from dynamo_retry.telemetry.log import Log
from dynamo_retry.telemetry.records import CallRecord, OutageRecord, Record
from dynamo_retry.telemetry.stats import Mirror, Row, Tally

Subscriber = Callable[[Record], object]

_notifying = ContextVar("dynamo_retry.notifying", default=False)
_mirror: Mirror | None = None


class Exporter(Protocol):
    """What each module that METRICS can name has."""

    def export(self, record: Record, row: Row | None) -> None:
        """`row` is where the stats counted a `CallRecord`."""

    def flush(self) -> None: ...


def mirror_to(mirror: Mirror) -> None:
    """Every later registration copies its counts there. This is how `dynamo-retry run` sees them."""
    global _mirror
    _mirror = mirror


def check_exporters(settings: Settings) -> None:
    for names in (settings.metrics, *(layer.get("metrics", ()) for layer in settings.tables.values())):
        for name in names:
            _exporter_class(name)


def _exporter_class(name: str) -> type[Exporter]:
    try:
        found: type[Exporter] = importlib.import_module(f"dynamo_retry.telemetry.{name}").Exporter
    except ImportError as error:
        raise SettingsError(f"DYNAMO_RETRY_METRICS has {name}, which needs the package's `{name}` extra") from error
    return found


class Stream:
    """The records of one registration. No listener can fail a call."""

    def __init__(self, subscribers: dict[object, Subscriber]) -> None:
        self.tally, self.log = Tally(_mirror), Log()
        self._subscribers = subscribers
        self._exporters: dict[str, Exporter] = {}

    def emit(self, record: Record, settings: Settings) -> None:
        row = self.tally.troubled(record) if isinstance(record, CallRecord) else None
        if isinstance(record, OutageRecord):
            self.tally.outage(record)
        self._guarded(self.log.write, record)
        for name in settings.metrics:
            self._guarded(lambda name: self._exporter(name).export(record, row), name)
        # A subscriber that itself calls a throttled table would be called back without end.
        if self._subscribers and not _notifying.get():
            token = _notifying.set(True)
            try:
                for subscriber in self._subscribers.copy().values():
                    self._guarded(subscriber, record)
            finally:
                _notifying.reset(token)

    def flush(self) -> None:
        for exporter in list(self._exporters.values()):
            self._guarded(lambda each: each.flush(), exporter)

    def _exporter(self, name: str) -> Exporter:
        return self._exporters.get(name) or self._exporters.setdefault(name, _exporter_class(name)())

    def _guarded(self, listener: Callable[..., object], argument: object) -> None:
        try:
            listener(argument)
        except Exception as error:
            with suppress(Exception):  # it may be the log that failed
                self.log.listener_failed(error)

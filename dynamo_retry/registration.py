"""`register()`, and the handle that it returns.

The rest of the library is imported on use: pytest imports this package in every run, wanted or not.
"""

import inspect
import os
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from dynamo_retry import settings as configuration
from dynamo_retry.settings import Settings

if TYPE_CHECKING:
    from dynamo_retry.telemetry.stats import Stats
    from dynamo_retry.telemetry.stream import Subscriber

_alive: "weakref.WeakSet[Registration]" = weakref.WeakSet()


class Registration:
    """The plugin on one target, with all that it has learned there. As a context manager, it unregisters at the end."""

    def __init__(self, target: Any, settings: Settings) -> None:
        from dynamo_retry.hooks import targets
        from dynamo_retry.telemetry.stream import exporter

        for name in settings.metrics:
            exporter(name)  # a missing extra should show now, not in the first incident
        self._settings = settings
        self._subscribers: dict[object, Subscriber] = {}
        self._start_afresh()
        self._slot = targets.occupy(target, self)
        _alive.add(self)

    @property
    def settings(self) -> Settings:
        return self._settings

    def stats(self) -> "Stats":
        """A snapshot of the totals so far, and of what is being paced now."""
        return self._state.stream.tally.snapshot(self._state.paces())

    def report(self) -> str:
        """What is throttled, why, what it cost and what to change."""
        from dynamo_retry.telemetry.report import report

        return report(self.stats())

    def subscribe(self, callback: "Subscriber") -> Callable[[], object]:
        """Call `callback` with each record, on the calling thread. Returns a function that ends the subscription."""
        if not callable(callback) or inspect.iscoroutinefunction(callback):
            raise TypeError(f"subscribe() takes a plain function, which is called and not awaited, not {callback!r}")
        key = object()
        self._subscribers[key] = callback
        return lambda: self._subscribers.pop(key, None)

    def unregister(self) -> None:
        """Hand the target back to the next registration, or to stock botocore. Calls under way finish as they began."""
        self._slot.vacate(self)

    def __enter__(self) -> "Registration":
        return self

    def __exit__(self, *_: object) -> None:
        self.unregister()

    def _start_afresh(self) -> None:
        from dynamo_retry.engine.state import State
        from dynamo_retry.telemetry.stream import Stream

        self._state = State(Stream(self._subscribers))


def register(target: Any = None, **settings: Any) -> Registration:
    """Put the plugin on a session, a client, a resource or a Table, or with no target on the whole process.

    A keyword beats its `DYNAMO_RETRY_` environment variable. Registering a target again replaces its registration.
    """
    return Registration(target, configuration.load(settings))


def forget_all() -> None:
    """Give every registration fresh locks and state."""
    for registration in list(_alive):
        registration._start_afresh()


if hasattr(os, "register_at_fork"):  # Windows has no fork
    os.register_at_fork(after_in_child=forget_all)

"""`register()`, and the handle that it returns.

The rest of the library is imported on use: pytest imports this package in every run, wanted or not.
"""

import inspect
import os
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from dynamo_retry import clock
from dynamo_retry import settings as configuration
from dynamo_retry.settings import Keywords, Layer, Settings

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from dynamo_retry.engine.governor import Governor
    from dynamo_retry.telemetry.stats import Stats
    from dynamo_retry.telemetry.stream import Subscriber

_alive: "weakref.WeakSet[Governor]" = weakref.WeakSet()


class Registration:
    """The plugin on one target, with all that it has learned there. As a context manager, it unregisters at the end."""

    def __init__(self, target: Any, given: Layer) -> None:
        from dynamo_retry.engine.governor import Governor
        from dynamo_retry.hooks import targets
        from dynamo_retry.telemetry.stream import check_exporters

        self._subscribers: dict[object, Subscriber] = {}
        self._governor = Governor(given, self._subscribers)
        check_exporters(self.settings)  # a missing extra should show now, not in the first incident
        self._slot = targets.occupy(target, self._governor)
        _alive.add(self._governor)

    @property
    def settings(self) -> Settings:
        return self._governor.settings

    def stats(self) -> "Stats":
        """A snapshot of the totals so far, and of what is being paced now."""
        flow, stream = self._governor.state
        return stream.tally.snapshot(flow.paces(clock.now()))

    def report(self) -> str:
        """What is throttled, why, what it cost, what was gained and what to change."""
        from dynamo_retry.telemetry.report import report

        return report(self.stats(), observing=self.settings.enabled == "observe")

    def subscribe(self, callback: "Subscriber") -> Callable[[], object]:
        """Call `callback` with each record, on the calling thread. Returns a function that ends the subscription."""
        if not callable(callback) or inspect.iscoroutinefunction(callback):
            raise TypeError(f"subscribe() takes a plain function, which is called and not awaited, not {callback!r}")
        key = object()
        self._subscribers[key] = callback
        return lambda: self._subscribers.pop(key, None)

    def unregister(self) -> None:
        """Hand the target back to the next registration, or to stock botocore. Calls under way finish as they began."""
        self._slot.vacate(self._governor)
        self._governor.state.stream.flush()

    def __enter__(self) -> "Registration":
        return self

    def __exit__(self, *_: object) -> None:
        self.unregister()


def register(target: Any = None, **settings: "Unpack[Keywords]") -> Registration:
    """Put the plugin on a session, a client, a resource or a Table, or with no target on the whole process.

    A keyword beats its `DYNAMO_RETRY_` environment variable. Registering a target again replaces its registration.
    """
    return Registration(target, configuration.load(settings))


def forget_all() -> None:
    """Give every registration fresh locks and state."""
    for governor in list(_alive):
        governor.start_afresh()


if hasattr(os, "register_at_fork"):  # Windows has no fork
    os.register_at_fork(after_in_child=forget_all)

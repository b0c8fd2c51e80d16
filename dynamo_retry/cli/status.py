"""The line that `run` keeps up to date on a terminal while something is being paced."""

import contextlib
import os
import shutil
import threading
import time
from collections.abc import Callable, Iterator

from dynamo_retry.policy.names import printable
from dynamo_retry.telemetry.report import counted
from dynamo_retry.telemetry.stats import Stats

_INTERVAL = 1.0
_LINGER = 10.0  # seconds for which the line stays after the last progress: one page of a scan can take that long
_ERASE = "\r\x1b[K"


class StatusLine:
    """Turns successive totals into what to write to the terminal."""

    def __init__(self, now: float) -> None:
        self._units, self._progressed_at, self._rate = 0.0, now, 0.0
        self._shown = False

    def update(self, stats: Stats, now: float, width: int) -> str:
        total = stats.total
        if total.units > self._units:
            self._rate = (total.units - self._units) / (now - self._progressed_at if self._shown else _INTERVAL)
            self._units, self._progressed_at = total.units, now
        elif not self._shown or now - self._progressed_at > _LINGER:
            return self.erase()
        self._shown = True
        tables = ", ".join(name for name, counts in stats.tables.items() if counts.units)
        done = f"{counted(total.items, 'item')}, {counted(round(total.units), 'unit')}"
        text = f"dynamo-retry: {done}, {self._rate:,.0f} units/s, pacing {tables}"
        # The cursor goes back to the start, so that the program's own next line writes over this one.
        return f"{_ERASE}{printable(text)[: width - 1]}\r"

    def erase(self) -> str:
        shown, self._shown = self._shown, False
        return _ERASE if shown else ""


@contextlib.contextmanager
def showing(read: Callable[[], Stats]) -> Iterator[None]:
    """Does nothing unless stderr is a terminal."""
    done, line = threading.Event(), StatusLine(time.monotonic())

    def keep_up() -> None:
        with contextlib.suppress(OSError):  # the terminal has gone
            while not done.wait(_INTERVAL):
                os.write(2, line.update(read(), time.monotonic(), shutil.get_terminal_size().columns).encode())
            os.write(2, line.erase().encode())

    thread = threading.Thread(target=keep_up, daemon=True)
    if os.isatty(2):
        thread.start()
    try:
        yield
    finally:
        done.set()
        if thread.is_alive():
            thread.join()

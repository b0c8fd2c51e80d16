"""The library's only source of time and its only way to wait.

Time never runs backwards, and time slept always counts, even where a test has frozen the clock or stubbed `time.sleep`.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager

_SWAPPED = 365 * 86400.0  # a step this long is freezegun putting its own clock in place

_offset = 0.0
_latest = time.monotonic()
_skipping = False


def now() -> float:
    global _offset, _latest
    latest, offset = _latest, _offset  # read first, so that no other thread's reading can be ahead of ours
    current = time.monotonic() + offset
    if not 0 <= current - latest < _SWAPPED:
        _offset, current = offset + latest - current, latest
    _latest = current
    return current


def wall() -> float:
    """The time that separate machines agree on."""
    return time.time() + _offset


def sleep(seconds: float) -> None:
    start = now()
    time.sleep(0 if _skipping else seconds)
    _count(start, seconds)


async def sleep_async(seconds: float) -> None:
    import asyncio  # slow to import, and only async programs need it

    start = now()
    await asyncio.sleep(0 if _skipping else seconds)
    _count(start, seconds)


@contextmanager
def skipping_waits() -> Iterator[None]:
    """Inside, a wait moves this clock forward and returns at once."""
    global _skipping
    before, _skipping = _skipping, True
    try:
        yield
    finally:
        _skipping = before


def _count(start: float, seconds: float) -> None:
    global _offset
    passed = now() - start
    if passed < seconds / 2:  # not merely a coarse timer
        _offset += seconds - passed

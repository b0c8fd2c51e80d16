"""Under `dynamo-retry run`, each process keeps its totals in mapped files, which the command reads at the end.

There is nothing to flush, so the totals outlast `os._exit`, `exec` and `SIGKILL`. A file is a series of entries: the
length of a key, its counts, and the key as JSON. A length of zero ends it.
"""

import contextlib
import json
import mmap
import operator
import os
import struct
import tempfile
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from dynamo_retry.telemetry import stream
from dynamo_retry.telemetry.stats import Counts, Outages, Stats

DIRECTORY = "_DYNAMO_RETRY_RUN"  # a variable that `run` sets. Not a setting, hence the underscore

Key = tuple[str | None, ...]

_LENGTH, _COUNTS = struct.Struct("<Q"), struct.Struct(f"<{len(Counts._fields)}d")
_HEAD = _LENGTH.size + _COUNTS.size
_FILE_SIZE = 16384


def attach() -> None:
    """Called in each process, before its first registration."""
    if directory := os.environ.get(DIRECTORY):
        stream.mirror_to(Ledger(directory).add)


class Ledger:
    """One process's files."""

    _page: mmap.mmap | None  # the file being filled
    _used: int

    def __init__(self, directory: str) -> None:
        self._directory = directory
        self._start_afresh()
        if hasattr(os, "register_at_fork"):  # a child must not write to its parent's files
            os.register_at_fork(after_in_child=self._start_afresh)

    def add(self, member: str, key: Key, counts: Sequence[float]) -> None:
        """A `Mirror`."""
        key, layout = (member, *key), f"<{len(counts)}d"
        # The command may have ended before this process, or the disk be full. The call matters more than its count.
        with self._lock, contextlib.suppress(OSError):
            page, at = self._places.get(key) or self._place(key)
            struct.pack_into(layout, page, at, *map(operator.add, struct.unpack_from(layout, page, at), counts))

    def _place(self, key: Key) -> tuple[mmap.mmap, int]:
        text = json.dumps(key).encode()
        if self._page is None or self._used + _HEAD + len(text) > len(self._page):
            with open(tempfile.mkstemp(dir=self._directory)[0], "r+b") as file:
                file.write(bytes(max(_FILE_SIZE, _HEAD + len(text))))  # a full disk shows now, not later as SIGBUS
                file.flush()
                self._page, self._used = mmap.mmap(file.fileno(), 0), 0
        page, start = self._page, self._used
        self._used += _HEAD + len(text)
        page[start + _HEAD : self._used] = text
        _LENGTH.pack_into(page, start, len(text))  # last, so that a reader never meets half an entry
        return self._places.setdefault(key, (page, start + _LENGTH.size))

    def _start_afresh(self) -> None:
        self._lock = threading.RLock()
        self._places: dict[Key, tuple[mmap.mmap, int]] = {}
        self._page, self._used = None, 0


def read(directory: str) -> Stats:
    """The sum of all the processes' totals so far."""
    members: dict[str, dict[Any, Any]] = {"rows": {}, "causes": {}, "outages": {}}
    for (member, *key), counts in _entries(directory):
        totals, zero = members[member], Outages() if member == "outages" else Counts()
        sums = zip(totals.get(tuple(key), zero), counts, strict=False)
        totals[tuple(key)] = type(zero)(*(total + type(total)(more) for total, more in sums))
    return Stats(members["rows"], members["causes"], outages=members["outages"])


def _entries(directory: str) -> Iterator[tuple[list[Any], Sequence[float]]]:
    for path in Path(directory).glob("*"):
        data, at = path.read_bytes(), 0
        while at + _HEAD <= len(data) and (length := _LENGTH.unpack_from(data, at)[0]):
            key = json.loads(data[at + _HEAD : at + _HEAD + length])
            yield key, _COUNTS.unpack_from(data, at + _LENGTH.size)
            at += _HEAD + length

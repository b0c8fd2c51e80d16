"""Under `dynamo-retry run`, each process keeps its totals in mapped files, which the command reads at the end.

There is nothing to flush, so the totals outlast `os._exit`, `exec` and `SIGKILL`. A file is a series of entries: the
length of a key, six counts, and the key as JSON. A length of zero ends it.
"""

import contextlib
import json
import mmap
import os
import struct
import tempfile
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path

Key = tuple[str | None, ...]

_LENGTH, _COUNTS = struct.Struct("<Q"), struct.Struct("<3Qd2Q")
_HEAD = _LENGTH.size + _COUNTS.size
_FILE_SIZE = 16384


class Ledger:
    _page: mmap.mmap | None  # the file being filled
    _used: int

    def __init__(self, directory: str) -> None:
        self._directory = directory
        self._start_afresh()
        if hasattr(os, "register_at_fork"):  # a child must not write to its parent's files
            os.register_at_fork(after_in_child=self._start_afresh)

    def add(self, key: Key, counts: Sequence[float]) -> None:
        # The command may have ended before this process, or the disk be full. The call matters more than its count.
        with self._lock, contextlib.suppress(OSError):
            page, at = self._places.get(key) or self._place(key)
            _COUNTS.pack_into(page, at, *map(sum, zip(_COUNTS.unpack_from(page, at), counts, strict=True)))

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


def read(directory: str) -> Iterator[tuple[Key, Sequence[float]]]:
    for path in Path(directory).glob("*"):
        data, at = path.read_bytes(), 0
        while at + _HEAD <= len(data) and (length := _LENGTH.unpack_from(data, at)[0]):
            key = json.loads(data[at + _HEAD : at + _HEAD + length])
            yield tuple(key), _COUNTS.unpack_from(data, at + _LENGTH.size)
            at += _HEAD + length

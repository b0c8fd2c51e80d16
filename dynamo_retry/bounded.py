"""A dict that cannot grow without limit."""

from collections import OrderedDict
from typing import TypeVar

Key = TypeVar("Key")
Value = TypeVar("Value")


class Bounded(OrderedDict[Key, Value]):
    """Past its size, the entry that was added or moved to the end longest ago is dropped."""

    def __init__(self, size: int = 1024) -> None:
        super().__init__()
        self._size = size

    def __setitem__(self, key: Key, value: Value) -> None:
        super().__setitem__(key, value)
        if len(self) > self._size:
            self.popitem(last=False)

"""What a test can read back about the traffic."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Request:
    operation: str
    body: dict[str, Any]
    headers: Mapping[str, str] = field(repr=False)  # names match in any letter case
    at: float  # by dynamo_retry.clock
    outcome: str  # "ok", the error code sent, or the fault's name
    connection: int  # numbered from 1 over HTTP; 0 in process


@dataclass
class Counts:
    requests: int = 0
    offered: int = 0  # items: each entry of a batch or transaction, and one for any other read or write
    refused: int = 0  # those of them that were throttled
    read_units: float = 0.0
    write_units: float = 0.0

    @property
    def units(self) -> float:
        return self.read_units + self.write_units

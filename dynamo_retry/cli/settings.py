"""Show the value of each setting, and whether it is the default or comes from
the environment. A keyword passed to register() beats both."""

import argparse
import math
from typing import Any

from dynamo_retry.settings import PREFIX, RULES, Settings, from_environment
from dynamo_retry.telemetry.report import table
from dynamo_retry.telemetry.stream import exporter

SUMMARY = "show each setting and where its value came from"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "example:\n  DYNAMO_RETRY_DEADLINE=2s dynamo-retry settings"


def execute(args: argparse.Namespace) -> int:
    found = checked_environment()
    settings = Settings(**found)
    rows = [
        (PREFIX + name.upper(), _as_typed(getattr(settings, name)), "environment" if name in found else "default")
        for name in RULES
        if name != "wait"  # only code can set it
    ]
    print(table(("setting", "value", "from"), rows, labels=3))
    return 0


def checked_environment() -> dict[str, Any]:
    """Raises what `register()` would."""
    found = from_environment()
    for name in Settings(**found).metrics:
        exporter(name)
    return found


def _as_typed(value: object) -> str:
    if isinstance(value, tuple):
        return ",".join(map(str, value)) or "none"
    if not isinstance(value, float):  # every float is a duration, or no limit
        return str(value).lower()
    if value == math.inf:
        return "unlimited"
    if 0 < value < 1:
        return f"{value * 1000:.12g}ms"
    return f"{value / 60:.12g}m" if value and not value % 60 else f"{value:.12g}s"

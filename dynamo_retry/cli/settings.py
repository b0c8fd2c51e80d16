"""Show the value of each setting, and whether it is the default, or comes from
the profile or the environment; then the settings of single tables. A keyword
passed to register() beats all of these, except that ENABLED can switch off."""

import argparse
import math
from collections.abc import Iterator, Mapping

from dynamo_retry.settings import PREFIX, PROFILES, RULES, Layer, for_call, from_environment, with_profile
from dynamo_retry.telemetry.report import table
from dynamo_retry.telemetry.stream import check_exporters

SUMMARY = "show each setting and where its value came from"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "example:\n  DYNAMO_RETRY_DEADLINE=2s dynamo-retry settings"


def execute(args: argparse.Namespace) -> int:
    found = checked_environment()
    settings = with_profile(found)
    rows = [
        (PREFIX + name.upper(), _as_typed(getattr(settings, name)), _source(name, found))
        for name in RULES
        if name != "wait"  # only code can set it
    ]
    print(table(("setting", "value", "from"), rows, labels=3, most=len(rows)))
    if by_table := list(_by_table(found)):
        print("\n" + table(("table", "setting", "value", "from"), by_table, labels=4, most=len(by_table)))
    return 0


def checked_environment() -> Layer:
    """Raises what `register()` would."""
    found = from_environment()
    check_exporters(with_profile(found))
    return found


def _by_table(found: Layer) -> Iterator[tuple[str, ...]]:
    """What each table sets, and what else its own profile changes."""
    general = with_profile(found)
    for name, own in general.tables.items():
        given = for_call(found, name, {})
        settings = with_profile(given)
        for setting in RULES:
            if setting in own or getattr(settings, setting) != getattr(general, setting):
                source = f"{PREFIX}TABLES" if setting in own else _source(setting, given)
                yield name, setting, _as_typed(getattr(settings, setting)), source


def _source(name: str, given: Layer) -> str:
    profile = given.get("profile", "default")
    return "environment" if name in given else f"profile {profile}" if name in PROFILES[profile] else "default"


def _as_typed(value: object) -> str:
    if isinstance(value, Mapping):
        parts = (f"{name}:{key}={_as_typed(each)}" for name, layer in value.items() for key, each in layer.items())
        return ",".join(parts) or "none"
    if isinstance(value, str):
        return value
    if isinstance(value, tuple):
        return ",".join(map(str, value)) or "none"
    if not isinstance(value, float):  # every float is a duration, or no limit
        return str(value).lower()
    if value == math.inf:
        return "unlimited"
    if 0 < value < 1:
        return f"{value * 1000:.12g}ms"
    return f"{value / 60:.12g}m" if value and not value % 60 else f"{value:.12g}s"

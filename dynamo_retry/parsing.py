"""Reads settings as people type them. Each parser also takes its own result, and raises ValueError on the rest."""

import math
import re
from collections.abc import Callable, Mapping
from datetime import timedelta
from typing import Any, NamedTuple

_UNITS = {  # seconds, as a fraction: 350 * 0.001 is not 0.35
    **dict.fromkeys(("ms", "msec", "msecs", "millis", "millisecond", "milliseconds"), (1, 1000)),
    **dict.fromkeys(("", "s", "sec", "secs", "second", "seconds"), (1, 1)),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), (60, 1)),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), (3600, 1)),
}
_BOOLEANS = {
    **dict.fromkeys(("true", "yes", "y", "on", "1", "enabled"), True),
    **dict.fromkeys(("false", "no", "n", "off", "0", "disabled"), False),
}
_UNLIMITED = ("unlimited", "inf", "infinite", "infinity", "none", "never", "off", "false")
_NUMBER = r"(?:\d+(?:\.\d*)?|\.\d+)(?:e[-+]?\d+)?"


class Percent(NamedTuple):
    """A share of a table's or an index's capacity."""

    value: float

    def __str__(self) -> str:
        return f"{str(self.value).removesuffix('.0')}%"


class Limit(NamedTuple):
    """A ceiling on the capacity units that this process uses each second."""

    table: str
    index_name: str | None
    access: str
    rate: float | Percent

    def __str__(self) -> str:
        return f"{'/'.join(filter(None, self[:2]))}:{self.access}={str(self.rate).removesuffix('.0')}"


def bare(value: object) -> str:
    """Without the spaces and quotes that env files leave around a value."""
    return str(value).strip().strip("\"'").strip()


def _word(value: object) -> str:
    return re.sub(r"[\s-]", "_", bare(value).lower())


def duration(value: object) -> float:
    if isinstance(value, timedelta):
        value = value.total_seconds()
    match = re.fullmatch(rf"({_NUMBER})\s*([a-z]*)", bare(value).lower())
    if not match or match[2] not in _UNITS:
        raise ValueError
    numerator, denominator = _UNITS[match[2]]
    if not math.isfinite(seconds := float(match[1]) * numerator / denominator):
        raise ValueError
    return seconds


def positive_duration(value: object) -> float:
    if not (seconds := duration(value)):
        raise ValueError
    return seconds


def count(value: object) -> int:
    number = float(bare(value))
    if number < 1 or not number.is_integer():
        raise ValueError
    return int(number)


def one_of(words: Mapping[str, Any], otherwise: Callable[[object], Any] | None = None) -> Callable[[object], Any]:
    def parse(value: object) -> Any:
        if (word := _word(value)) in words:
            return words[word]
        if otherwise is None:
            raise ValueError
        return otherwise(value)

    return parse


def named(*names: str) -> dict[str, Any]:
    return {name: name for name in names}


boolean = one_of(_BOOLEANS)
switch = one_of(_BOOLEANS | named("observe"))
completion = one_of(_BOOLEANS | named("best_effort"))
jitter = one_of(
    named("full", "equal", "decorrelated", "none") | {word: "full" if on else "none" for word, on in _BOOLEANS.items()}
)
unsafe_writes = one_of(named("raise", "strict", "transact", "resend"))
timeout = one_of(named("auto") | dict.fromkeys((*_UNLIMITED, "no", "disabled"), "off"), positive_duration)
hedge = one_of(dict.fromkeys(("true", "yes", "on", "enabled"), "auto") | {"0": "off"}, timeout)
# Not "off", "none" or "never", which could as well mean "do not retry".
attempts = one_of(named("auto") | dict.fromkeys(("unlimited", "inf", "infinite", "infinity"), math.inf), count)


def limited(parse: Callable[[object], Any]) -> Callable[[object], Any]:
    """`auto`, `unlimited`, or what `parse` reads."""
    return one_of(named("auto") | dict.fromkeys(_UNLIMITED, math.inf), parse)


def function(value: object) -> object:
    if not callable(value) or isinstance(value, type):  # `wait_none` for `wait_none()` would fail at the first retry
        raise ValueError
    return value


def attribute(value: object) -> str | None:
    """The name keeps its letter case."""
    if not isinstance(value, str):
        raise ValueError
    return None if _word(value) in ("none", "off") else bare(value)


def tables(value: object) -> dict[str, dict[str, object]]:
    """Each table's keywords, not yet parsed. In text, a setting with no table before it belongs to the last one."""
    found: dict[str, dict[str, object]] = {}
    if isinstance(value, Mapping):
        for name, keywords in value.items():
            if not isinstance(keywords, Mapping):
                raise ValueError
            found.setdefault(_table_name(name), {}).update({_word(key): each for key, each in keywords.items()})
        return found
    table = None
    for part in _parts(value, r"[,;\n]"):
        left, equals, text = part.partition("=")
        name, colon, setting = left.rpartition(":")
        table = _table_name(name) if colon else table
        if table is None or not equals:
            raise ValueError
        found.setdefault(table, {})[_word(setting)] = text
    return found


def _table_name(name_or_arn: object) -> str:
    name = bare(name_or_arn).rpartition(":table/")[2]
    if not re.fullmatch(r"[\w.-]+", name, re.ASCII):
        raise ValueError
    return name


def _parts(value: object, separators: str) -> list[str]:
    if isinstance(value, Mapping):
        value = [f"{name}={rate}" for name, rate in value.items()]
    if isinstance(value, (list, tuple, set, frozenset)):
        value = ",".join(map(str, value))
    parts = [part.strip() for part in re.split(separators, bare(value))]
    return [part for part in parts if part and part.lower() not in ("none", "off", "false", "no", "0")]


def limits(value: object) -> tuple[Limit, ...]:
    found: dict[tuple[str, str | None, str], Limit] = {}
    for part in _parts(value, r"[,;\n]"):
        match = re.fullmatch(
            rf"([\w.-]+)\s*(?:/\s*([\w.-]+)\s*)?:\s*(read|write)s?\s*=\s*({_NUMBER})\s*"
            r"(?:(%|percent)|(?:[rw]cus?\s*)?(?:/\s*s)?)",
            part,
            re.IGNORECASE | re.ASCII,
        )
        if not match:
            raise ValueError
        number = float(match[4])
        limit = Limit(match[1], match[2], match[3].lower(), Percent(number) if match[5] else number)
        if not 0 < number < math.inf or (match[5] and number > 100):
            raise ValueError
        # A request does not say which indexes it writes to, so such a ceiling could not be kept.
        if limit.index_name and limit.access == "write":
            raise ValueError
        if found.setdefault(limit[:3], limit) != limit:
            raise ValueError
    return tuple(found.values())


def metrics(value: object) -> tuple[str, ...]:
    choose = one_of({"emf": ["emf"], "otel": ["otel"], "opentelemetry": ["otel"], "both": ["emf", "otel"]})
    return tuple(sorted({name for part in _parts(value, r"[,;+\s]") for name in choose(part)}))

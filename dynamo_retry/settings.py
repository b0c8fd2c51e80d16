"""The settings: what each accepts, and where its value comes from."""

import logging
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, fields
from typing import Any, Literal, NamedTuple

from dynamo_retry import parsing
from dynamo_retry.errors import SettingsError

PREFIX = "DYNAMO_RETRY_"


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The settings in force. Durations are seconds, and `unlimited` is `math.inf`."""

    enabled: bool = True
    deadline: float | Literal["auto"] = "auto"
    max_attempts: float | Literal["auto"] = "auto"
    base_delay: float = 0.05
    max_delay: float = 5.0
    jitter: Literal["full", "equal", "decorrelated", "none"] = "full"
    wait: Callable[[Any], float] | None = None
    attempt_timeout: float | Literal["auto", "off"] = "auto"
    unsafe_writes: Literal["raise", "strict", "transact", "resend"] = "raise"
    complete_batches: bool | Literal["best_effort"] = True
    pacing: bool = True
    max_queue_wait: float | Literal["auto"] = "auto"
    limits: tuple[parsing.Limit, ...] = ()
    metrics: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        defaults = {field.name: field.default for field in fields(self)}
        vars(self).update(defaults | from_keywords(vars(self)))


class Rule(NamedTuple):
    parse: Callable[[object], Any]
    accepts: str


_DURATION = "a duration such as 250ms, 2s or 1m"
RULES = {
    "enabled": Rule(parsing.boolean, "true or false"),
    "deadline": Rule(parsing.limited(parsing.positive_duration), f"auto, unlimited or, above zero, {_DURATION}"),
    "max_attempts": Rule(parsing.limited(parsing.count), "auto, unlimited or a whole number from 1"),
    "base_delay": Rule(parsing.duration, _DURATION),
    "max_delay": Rule(parsing.duration, _DURATION),
    "jitter": Rule(parsing.jitter, "full, equal, decorrelated or none"),
    "wait": Rule(parsing.function, "a tenacity wait such as wait_fixed(1), passed as a keyword"),
    "attempt_timeout": Rule(parsing.timeout, f"auto, off or, above zero, {_DURATION}"),
    "unsafe_writes": Rule(parsing.unsafe_writes, "raise, strict, transact or resend"),
    "complete_batches": Rule(parsing.completion, "true, false or best_effort"),
    "pacing": Rule(parsing.boolean, "true or false"),
    "max_queue_wait": Rule(parsing.limited(parsing.duration), f"auto, unlimited or {_DURATION}"),
    "limits": Rule(
        parsing.limits,
        "one rate above zero for each TABLE:read, TABLE:write or TABLE/INDEX:read, "
        "such as orders:write=200,orders/by-user:read=50",
    ),
    "metrics": Rule(parsing.metrics, "none, emf, otel or both"),
}


def load(keywords: Mapping[str, object]) -> Settings:
    """A keyword beats the environment, which beats the default."""
    given = from_keywords(keywords)
    return Settings(**from_environment(skip=given), **given)


def from_keywords(keywords: Mapping[str, object]) -> dict[str, Any]:
    for name in keywords:
        if name not in RULES:
            raise SettingsError(f"{name!r} is not a setting; did you mean {_nearest(name)}?")
    return {
        name: _parse(name, value, f"{name} ({PREFIX}{name.upper()})")
        for name, value in keywords.items()
        if not _is_unset(value)
    }


def from_environment(skip: Iterable[str] = ()) -> dict[str, Any]:
    found = {}
    # Reversed, so that the upper-case spelling is read last and wins.
    for variable in sorted((name for name in os.environ if name.upper().startswith(PREFIX)), reverse=True):
        name, value = variable[len(PREFIX) :].lower(), os.environ[variable]
        if name not in RULES:
            logging.getLogger("dynamo_retry").warning(
                "%r is not a setting; did you mean %s%s?", variable, PREFIX, _nearest(name).upper()
            )
        elif name not in skip and not _is_unset(value):
            found[name] = _parse(name, value, variable)
    return found


def _is_unset(value: object) -> bool:
    return value is None or (isinstance(value, str) and not parsing.bare(value))


def _parse(name: str, value: object, source: str) -> Any:
    try:
        return RULES[name].parse(value)
    except ValueError:
        raise SettingsError(f"{source} is {value!r}, but must be {RULES[name].accepts}") from None


def _nearest(name: str) -> str:
    from difflib import get_close_matches  # only a mistake pays for the import

    return str(get_close_matches(name.lower(), RULES, n=1, cutoff=0)[0])

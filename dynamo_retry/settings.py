"""The settings: what each accepts, and where its value comes from."""

import logging
import os
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any, Literal, NamedTuple, TypedDict

from dynamo_retry import parsing
from dynamo_retry.errors import SettingsError

PREFIX = "DYNAMO_RETRY_"

Duration = float | str | timedelta
Layer = Mapping[str, Any]  # some of the settings, parsed


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The settings in force. Durations are seconds, and `unlimited` is `math.inf`."""

    enabled: bool | Literal["observe"] = True
    profile: Literal["default", "web", "background"] = "default"
    tables: Mapping[str, Layer] = field(default_factory=dict, hash=False)
    deadline: float | Literal["auto"] = "auto"
    max_attempts: float | Literal["auto"] = "auto"
    base_delay: float = 0.05
    max_delay: float = 5.0
    jitter: Literal["full", "equal", "decorrelated", "none"] = "full"
    wait: Callable[[Any], float] | None = None
    attempt_timeout: float | Literal["auto", "off"] = "auto"
    hedge: float | Literal["auto", "off"] = "auto"
    write_id: str | None = None
    unsafe_writes: Literal["raise", "strict", "transact", "resend"] = "raise"
    complete_batches: bool | Literal["best_effort"] = True
    pacing: bool = True
    max_queue_wait: float | Literal["auto"] = "auto"
    limits: tuple[parsing.Limit, ...] = ()
    metrics: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        defaults = {name: getattr(Settings, name, {}) for name in RULES}
        changed = {name: value for name, value in vars(self).items() if value is not defaults[name]}
        vars(self).update(defaults | from_keywords(changed))


class TableKeywords(TypedDict, total=False):
    """The keywords that can be given for one table, for type checkers. None means unset."""

    enabled: bool | Literal["observe"] | None
    profile: Literal["default", "web", "background"] | None
    deadline: Duration | None
    max_attempts: float | Literal["auto", "unlimited"] | None
    base_delay: Duration | None
    max_delay: Duration | None
    jitter: Literal["full", "equal", "decorrelated", "none"] | None
    wait: Callable[[Any], float] | None
    attempt_timeout: Duration | None
    hedge: Duration | None
    write_id: str | None
    unsafe_writes: Literal["raise", "strict", "transact", "resend"] | None
    complete_batches: bool | Literal["best_effort"] | None
    pacing: bool | None
    max_queue_wait: Duration | None
    metrics: Collection[str] | None


class Keywords(TableKeywords, total=False):
    """The keywords of `register()` and `override()`."""

    tables: str | Mapping[str, TableKeywords] | None
    limits: Mapping[str, float | str] | Collection[str | parsing.Limit] | None


PROFILES: Mapping[str, Layer] = {
    "default": {},
    "web": {"deadline": 2.0, "max_queue_wait": 0.1},
    "background": {"deadline": 600.0, "max_attempts": float("inf")},
}


class Rule(NamedTuple):
    """How one setting is read, and what its error says that it accepts."""

    parse: Callable[[object], Any]
    accepts: str


def _tables(value: object) -> dict[str, Layer]:
    found: dict[str, Layer] = {}
    for table, keywords in parsing.tables(value).items():
        try:
            found[table] = from_keywords(keywords)
        except SettingsError as error:
            raise SettingsError(f"in tables ({PREFIX}TABLES), for {table!r}: {error}") from None
        if misplaced := found[table].keys() - TableKeywords.__optional_keys__:
            raise SettingsError(f"in tables ({PREFIX}TABLES), for {table!r}: {min(misplaced)} is a setting of its own")
    return found


_DURATION = "a duration such as 250ms, 2s or 1m"
RULES = {
    "enabled": Rule(parsing.switch, "true, false or observe"),
    "profile": Rule(parsing.one_of(parsing.named(*PROFILES)), "default, web or background"),
    "tables": Rule(_tables, "TABLE:SETTING=VALUE, such as sessions:deadline=200ms,ledger:unsafe_writes=transact"),
    "deadline": Rule(parsing.limited(parsing.positive_duration), f"auto, unlimited or, above zero, {_DURATION}"),
    "max_attempts": Rule(parsing.attempts, "auto, unlimited or a whole number from 1 (1 never retries)"),
    "base_delay": Rule(parsing.duration, _DURATION),
    "max_delay": Rule(parsing.duration, _DURATION),
    "jitter": Rule(parsing.jitter, "full, equal, decorrelated or none"),
    "wait": Rule(parsing.function, "a tenacity wait such as wait_fixed(1), passed as a keyword"),
    "attempt_timeout": Rule(parsing.timeout, f"auto, off or, above zero, {_DURATION}"),
    "hedge": Rule(parsing.hedge, f"auto, off or, above zero, {_DURATION}"),
    "write_id": Rule(parsing.attribute, "the name of an attribute, or none"),
    "unsafe_writes": Rule(parsing.unsafe_writes, "raise, strict, transact or resend"),
    "complete_batches": Rule(parsing.completion, "true, false or best_effort"),
    "pacing": Rule(parsing.boolean, "true or false"),
    "max_queue_wait": Rule(parsing.limited(parsing.duration), f"auto, unlimited or {_DURATION}"),
    "limits": Rule(
        parsing.limits,
        "one rate above zero, or a percentage up to 100%, for each TABLE:read, TABLE:write or TABLE/INDEX:read, "
        "such as orders:write=200,orders/by-user:read=25%",
    ),
    "metrics": Rule(parsing.metrics, "none, emf, otel or both"),
}


def load(keywords: Mapping[str, object]) -> Layer:
    """A keyword beats the environment. But whoever runs the program can switch the plugin off, whatever it says."""
    given = from_keywords(keywords)
    found = from_environment(skip=given.keys() - {"enabled"})
    return found | given | ({"enabled": found["enabled"]} if found.get("enabled", True) is not True else {})


def with_profile(given: Layer) -> Settings:
    """What was given, over the defaults of its profile."""
    return Settings(**{**PROFILES[given.get("profile", "default")], **given})


def for_call(registered: Layer, table: str | None, overridden: Layer) -> Layer:
    """`override()` beats TABLES, which beats the registration. Neither switches on what the registration has off."""
    tables = overridden.get("tables", registered.get("tables", {}))
    given = {**registered, **tables.get(table, {}), **overridden}
    enabled = min(registered.get("enabled", True), given.get("enabled", True), key=[False, "observe", True].index)
    return given | {"enabled": enabled}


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
    except SettingsError:
        raise
    except ValueError:
        raise SettingsError(f"{source} is {value!r}, but must be {RULES[name].accepts}") from None


def _nearest(name: str) -> str:
    from difflib import get_close_matches  # only a mistake pays for the import

    return str(get_close_matches(name.lower(), RULES, n=1, cutoff=0)[0])

"""Settings, as people type them."""

import dataclasses
import math
from datetime import timedelta

import pytest
import tenacity
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from dynamo_retry import Settings, SettingsError, override, register
from dynamo_retry.settings import RULES
from dynamo_retry.testing import FakeDynamoDB

GOOD = {
    "enabled": {"FALSE": False, " no ": False, "0": False, "Off": False, "1": True, "yes": True, '"true"': True},
    "deadline": {"2s": 2, "1.5": 1.5, "1m": 60, "2 Minutes": 120, "1h": 3600, "UNLIMITED": math.inf, "Auto": "auto"},
    "max_attempts": {"1": 1, " 10\n": 10, "3.0": 3, "unlimited": math.inf, "auto": "auto"},
    "base_delay": {"250ms": 0.25, "350 MS": 0.35, "9ms": 0.009, ".5": 0.5, "0": 0, "1e-3": 0.001},
    "max_delay": {"'20s'": 20, "20 sec": 20},
    "jitter": {"Equal": "equal", "DECORRELATED": "decorrelated", "none": "none", "no": "none", "on": "full"},
    "attempt_timeout": {"off": "off", "None": "off", "AUTO": "auto", "300ms": 0.3},
    "unsafe_writes": {"Strict": "strict", " transact": "transact", "RESEND": "resend"},
    "complete_batches": {"no": False, "best_effort": "best_effort", "Best-Effort": "best_effort", "1": True},
    "pacing": {"off": False, "ON": True},
    "max_queue_wait": {"100ms": 0.1, "0": 0, "unlimited": math.inf},
    "limits": {
        "none": (),
        "orders:write=200,orders/by-user:read=50": (("orders", None, "write", 200), ("orders", "by-user", "read", 50)),
        " Orders.v2 : WRITES = 0.5 WCU/s ; ": (("Orders.v2", None, "write", 0.5),),
        "orders:read=1234567": (("orders", None, "read", 1234567),),
    },
    "metrics": {"None": (), "EMF": ("emf",), "both": ("emf", "otel"), "otel, emf": ("emf", "otel")},
}
BAD = {
    "enabled": ["maybe", "2"],
    "deadline": ["0", "-1", "soon", "5 parsecs", "nan", "1e999", "1,5"],
    "max_attempts": ["0", "-3", "2.5", "many", "nan", "3s"],
    "base_delay": ["-1ms", "ms", "inf", "auto"],
    "max_delay": ["unlimited"],
    "jitter": ["some"],
    "wait": ["1s"],
    "attempt_timeout": ["0", "fast"],
    "unsafe_writes": ["true", "retry"],
    "complete_batches": ["best"],
    "pacing": ["auto"],
    "max_queue_wait": ["-1"],
    "limits": ["orders", "orders=5", "orders:write=0", "orders/i:write=5", "t:read=1,t:read=2", "t:read=1,000"],
    "metrics": ["statsd", "emf,statsd"],
}


@pytest.fixture(scope="module")
def loaded():
    """The settings that `register()` arrives at."""
    with FakeDynamoDB() as db:
        client = db.client()
        yield lambda **keywords: register(client, **keywords).settings


@pytest.mark.parametrize(("name", "text"), [(name, text) for name in GOOD for text in GOOD[name]])
def test_a_value_reads_the_same_from_a_variable_and_a_keyword(loaded, monkeypatch, name, text):
    by_keyword = loaded(**{name: text})
    monkeypatch.setenv(f"DYNAMO_RETRY_{name.upper()}", text)
    assert loaded() == by_keyword
    assert getattr(by_keyword, name) == GOOD[name][text]


@pytest.mark.parametrize(("name", "text"), [(name, text) for name in BAD for text in BAD[name]])
def test_a_bad_value_names_the_variable_the_value_and_what_is_accepted(loaded, monkeypatch, name, text):
    variable = f"DYNAMO_RETRY_{name.upper()}"
    with pytest.raises(SettingsError) as by_keyword:
        loaded(**{name: text})
    monkeypatch.setenv(variable, text)
    with pytest.raises(SettingsError) as by_variable:
        loaded()
    for message in str(by_keyword.value), str(by_variable.value):
        assert all(part in message for part in (variable, repr(text), RULES[name].accepts))


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("deadline", timedelta(milliseconds=1500), 1.5),
        ("deadline", math.inf, math.inf),
        ("max_attempts", 3, 3),
        ("attempt_timeout", False, "off"),
        ("pacing", 0, False),
        ("limits", {"orders:write": 200}, (("orders", None, "write", 200),)),
        ("metrics", ["emf"], ("emf",)),
    ],
)
def test_keywords_take_python_values(loaded, name, value, expected):
    assert getattr(loaded(**{name: value}), name) == expected


@pytest.mark.parametrize(
    "keywords", [{"deadline": True}, {"max_attempts": True}, {"base_delay": [1]}, {"wait": tenacity.wait_none}]
)
def test_a_value_of_the_wrong_type_is_refused(loaded, keywords):
    with pytest.raises(SettingsError):
        loaded(**keywords)


def test_a_keyword_beats_the_environment_even_a_bad_one(loaded, monkeypatch):
    monkeypatch.setenv("DYNAMO_RETRY_DEADLINE", "soon")
    monkeypatch.setenv("DYNAMO_RETRY_JITTER", "equal")
    assert loaded(deadline=3) == Settings(deadline=3, jitter="equal")


@pytest.mark.parametrize("empty", ["", "  ", '""', None])
def test_empty_means_unset(loaded, monkeypatch, empty):
    monkeypatch.setenv("DYNAMO_RETRY_PACING", empty or "")
    monkeypatch.setenv("DYNAMO_RETRY_DEADLINE", "3")
    assert loaded(deadline=empty) == Settings(deadline=3)
    assert Settings(**dict.fromkeys(RULES, empty)) == Settings()


def test_a_variable_in_lower_case_counts_unless_the_real_one_is_set(loaded, monkeypatch):
    monkeypatch.setenv("dynamo_retry_deadline", "3")
    assert loaded().deadline == 3
    monkeypatch.setenv("DYNAMO_RETRY_DEADLINE", "4")
    assert loaded().deadline == 4


def test_an_unknown_variable_warns_with_the_nearest_name(loaded, monkeypatch, caplog):
    monkeypatch.setenv("DYNAMO_RETRY_MAX_ATEMPTS", "3")
    assert loaded() == Settings()
    assert caplog.messages == ["'DYNAMO_RETRY_MAX_ATEMPTS' is not a setting; did you mean DYNAMO_RETRY_MAX_ATTEMPTS?"]


def test_an_unknown_keyword_is_refused_with_the_nearest_name(loaded):
    for takes_settings in loaded, override:
        with pytest.raises(SettingsError, match="did you mean deadline"):
            takes_settings(dedline=3)


def test_settings_are_frozen():
    with pytest.raises(dataclasses.FrozenInstanceError):
        Settings().deadline = 1


PIECES = [*"0159.,;:=/-+_e \n'\"٣²", "ms", "s", "m", "inf", "nan", "auto", "none", "t", "t:read=", "/i:write=", "emf"]
SCALARS = st.lists(st.sampled_from(PIECES), max_size=6).map("".join) | st.one_of(
    st.text(), st.binary(), st.floats(), st.integers(), st.booleans(), st.none(), st.timedeltas()
)


@settings(max_examples=300, deadline=None, derandomize=True, database=None, suppress_health_check=list(HealthCheck))
@given(SCALARS | st.lists(SCALARS, max_size=3) | st.dictionaries(st.just("t:read"), SCALARS))
def test_any_value_is_refused_or_gives_settings_that_read_back_the_same(value):
    for name in RULES:
        try:
            parsed = Settings(**{name: value})
        except SettingsError:
            continue
        assert dataclasses.replace(parsed) == parsed
        result = getattr(parsed, name)
        assert not isinstance(result, float) or result >= 0


@pytest.mark.parametrize("piece", ["1", " ", "a", "1.", "t:read=1 ", "t/", '"'])
def test_a_very_long_value_is_refused_without_backtracking(piece):
    for name in RULES.keys() - {"write_id"}:  # any text can name an attribute
        with pytest.raises(SettingsError):  # a quadratic pattern would meet the suite's timeout
            Settings(**{name: f"1{piece * 20_000}!"})

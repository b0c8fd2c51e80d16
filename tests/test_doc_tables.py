"""The tables of docs/settings.md and docs/errors.md say what the code does."""

import dataclasses
import itertools
import re
import typing
from pathlib import Path

import dynamo_retry
from dynamo_retry import Diagnosis, Settings, ThrottlingReason
from dynamo_retry.policy.backoff import Stop
from dynamo_retry.policy.classification import CODES, STATUSES, TREATMENTS, Kind
from dynamo_retry.policy.reasons import KNOWN_REASONS
from dynamo_retry.settings import PREFIX, RULES

DOCS = Path(__file__).parent.parent / "docs"


def quoted(cell):
    return re.findall("`([^`]+)`", cell)


def table(page, heading):
    """The rows of the table whose first column has this heading: the name in that column, and the other cells."""
    lines = (DOCS / page).read_text(encoding="utf-8").partition(f"\n| {heading} |")[2].splitlines()[2:]
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in itertools.takewhile(bool, lines)]
    return {quoted(first)[0]: rest for first, *rest in rows}


def test_every_variable_is_listed_with_its_default_and_values_that_work():
    rows = table("settings.md", "Variable")
    assert list(rows) == [PREFIX + name.upper() for name in RULES if name != "wait"]
    assert list(RULES) == [field.name for field in dataclasses.fields(Settings)]
    for variable, (default, others, _) in rows.items():
        name = variable.removeprefix(PREFIX).lower()
        assert Settings(**{name: quoted(default)[0]}) == Settings(), variable
        assert all(Settings(**{name: value}) != Settings() for value in quoted(others)), variable


def test_every_choice_is_listed():
    hints, rows = typing.get_type_hints(Settings), table("settings.md", "Variable")
    for name in "jitter", "unsafe_writes":
        assert tuple(quoted(" ".join(rows[PREFIX + name.upper()][:2]))) == typing.get_args(hints[name])
    assert tuple(table("settings.md", "`JITTER`")) == typing.get_args(hints["jitter"])


def test_the_classification():
    rows = table("errors.md", "Kind")
    assert {Kind(kind): treatment for kind, (_, _, treatment) in rows.items()} == TREATMENTS
    listed = {code: kind for kind, (codes, _, _) in rows.items() for code in quoted(codes)}
    listed = dict.fromkeys(map(str, range(500, 600)), listed.pop("5xx")) | listed
    assert listed == CODES | {str(status): kind for status, kind in STATUSES.items()}


def test_the_sixteen_reasons_and_their_metrics():
    listed = {
        resource + access + limit: access + quoted(suffix)[0]
        for limit, (suffix, _) in table("errors.md", "Limit").items()
        for resource, access in itertools.product(["Table", "Index"], ["Read", "Write"])
    }
    assert listed == {reason: ThrottlingReason(reason).metric for reason in KNOWN_REASONS}
    assert len(listed) == 16


def test_the_fields_of_a_diagnosis():
    assert list(table("errors.md", "`Diagnosis`")) == [field.name for field in dataclasses.fields(Diagnosis)]


def test_the_metadata(db):
    client = db.client()
    dynamo_retry.register(client)
    db.throttle()
    notes = client.scan(TableName="orders")["ResponseMetadata"]["DynamoRetry"]
    rows = table("errors.md", "Key")
    assert rows.keys() == notes.keys()
    for key in "Attempts", "Reasons":
        assert set(quoted(rows[key][0])) - {"None"} == notes[key][0].keys()
    assert table("errors.md", "Value of `Stopped`").keys() == {stop.value for stop in Stop}


def test_the_exceptions_and_their_bases():
    exported = [getattr(dynamo_retry, name) for name in dynamo_retry.__all__]
    errors = [each for each in exported if isinstance(each, type) and issubclass(each, Exception)]
    listed = {name: quoted(bases) for name, (bases, _) in table("errors.md", "Exception").items()}
    assert listed == {error.__name__: [base.__name__ for base in error.__bases__] for error in errors}

"""Where a call's settings come from: the profile, the registration, TABLES, a Table's registration and `override()`."""

import subprocess
import sys
from pathlib import Path

import pytest
from botocore.exceptions import ClientError

from dynamo_retry import SettingsError, clock, override, register

ARN = "arn:aws:dynamodb:us-east-1:123456789012:table/sessions"


@pytest.fixture
def resource(db):
    db.create_table("sessions")
    db.create_table("ledger")
    db.fail("LimitExceededException", times=None)
    return db.resource()


def patience(call, **request):
    """For how many seconds, to the nearest above, a call goes on being retried."""
    start = clock.now()
    with override(base_delay="10ms", max_delay="0.2s"), pytest.raises(ClientError):
        call(**request)
    return round(clock.now() - start + 0.2)


def of(resource, table):
    return patience(resource.Table(table).get_item, Key={"pk": "a"})


def test_each_layer_beats_the_one_before(resource):
    register(resource, profile="web")
    assert of(resource, "orders") == 2
    register(resource, profile="web", deadline=3, tables={"sessions": {"deadline": "4s"}})
    assert [of(resource, name) for name in ("orders", "sessions", ARN)] == [3, 4, 4]
    with override(deadline=5):
        assert of(resource, "sessions") == 5
    with override(tables="orders:deadline=6s"):
        assert of(resource, "orders") == 6


def test_a_table_can_have_a_profile_of_its_own(resource, monkeypatch):
    monkeypatch.setenv("DYNAMO_RETRY_TABLES", " sessions : Profile = WEB , ledger:deadline=1 s,ledger:jitter=none")
    register(resource)
    assert [of(resource, name) for name in ("sessions", "ledger", "orders")][:2] == [2, 1]
    assert of(resource, "orders") >= 10


def test_a_call_that_names_several_tables_ignores_tables(resource):
    register(resource, deadline=3, tables="sessions:deadline=1s,ledger:deadline=1s")
    keys = {"Keys": [{"pk": "a"}]}
    assert patience(resource.batch_get_item, RequestItems={"sessions": keys}) == 1
    assert patience(resource.batch_get_item, RequestItems={"sessions": keys, "ledger": keys}) == 3


def test_two_tables_of_one_resource_keep_their_own_settings(resource):
    sessions = register(resource.Table("sessions"), deadline=1)
    register(resource.Table("orders"), deadline=5)
    assert [of(resource, name) for name in ("sessions", "orders", "ledger")] == [1, 5, 5]
    with register(resource, deadline=3):
        assert [of(resource, name) for name in ("sessions", "orders", "ledger")] == [1, 5, 3]
        sessions.unregister()
        assert of(resource, "sessions") == 3
    assert sessions.stats().tables.keys() == {"sessions"}


def test_the_web_profile_sheds_after_a_short_queue(db):
    table = db.resource().Table("orders")
    settings = register(table, profile="web", limits="orders:write=1").settings
    assert (settings.deadline, settings.max_queue_wait) == (2, 0.1)
    table.put_item(Item={"pk": "a"})
    with pytest.raises(TimeoutError, match="MAX_QUEUE_WAIT"):
        table.put_item(Item={"pk": "a"})


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"profile": "lambda"}, "default, web or background"),
        ({"tables": "sessions"}, "TABLE:SETTING=VALUE"),
        ({"tables": "sessions:dedline=1s"}, "for 'sessions': 'dedline' is not a setting; did you mean deadline"),
        ({"tables": {"sessions": {"deadline": "soon"}}}, "for 'sessions': deadline .* is 'soon'"),
        ({"tables": {"sessions": {"limits": "sessions:read=1"}}}, "limits is a setting of its own"),
        ({"hedge": "often"}, "auto, off or"),
        ({"max_attempts": "off"}, r"unlimited or a whole number from 1 \(1 never retries\)"),
    ],
)
def test_a_bad_value_names_its_cause(db, settings, message):
    with pytest.raises(SettingsError, match=message):
        register(db.client(), **settings)


TYPED = """
from dynamo_retry import override, register
register(deadline="2s", hedge=0.05, max_attempts="unlimited", tables={"a": {"profile": "web"}}, limits={"a:read": 5})
register(dedline="2s")
register(unsafe_writes="transaction")
override(pacing="sometimes")
override(tables={"a": {"dedline": 1}})
"""


def test_a_type_checker_catches_a_wrong_keyword(tmp_path):
    pytest.importorskip("mypy")
    (tmp_path / "app.py").write_text(TYPED)
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", tmp_path / "app.py"]
    found = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parent.parent).stdout
    assert {line.split(":")[1] for line in found.splitlines() if ": error:" in line} == {"4", "5", "6", "7"}, found

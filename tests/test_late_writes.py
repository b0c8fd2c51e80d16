"""A write that we stop waiting for can still be applied, after the caller's next one. So writes are heard out."""

import pytest
from botocore.exceptions import ReadTimeoutError

from dynamo_retry import OutcomeUnknown, clock, explain, is_retryable, register

KEY = {"pk": "a"}
OLD, NEW = KEY | {"v": "old"}, KEY | {"v": "new"}


def write(table, item):
    """A put, or for None a delete."""
    return table.put_item(Item=item) if item else table.delete_item(Key=KEY)


@pytest.mark.parametrize(("first", "second"), [(OLD, NEW), (OLD, None), (None, NEW)])
@pytest.mark.parametrize(("seconds", "deadline"), [(6, "auto"), (30, "auto"), (1.5, "2s")])
@pytest.mark.parametrize("enabled", [True, False], ids=["plugin", "stock"])
def test_one_writers_last_write_wins(db, first, second, seconds, deadline, enabled):
    table = db.resource().Table("orders")
    register(table, deadline=deadline, enabled=enabled)
    db.stall(seconds)
    write(table, first)
    write(table, second)
    clock.sleep(60)
    assert db.items("orders") == ([second] if second else [])
    assert len(db.requests) == 2


def test_a_slow_counter_counts_once(db):
    table = db.resource().Table("orders")
    register(table)
    db.stall(6)
    table.update_item(Key=KEY, UpdateExpression="ADD n :one", ExpressionAttributeValues={":one": 1})
    assert db.items("orders") == [KEY | {"n": 1}]


def test_a_write_that_the_users_deadline_cut_off_is_not_resent(db):
    table = db.resource().Table("orders")
    register(table, deadline="2s")
    db.stall(3)
    with pytest.raises(ReadTimeoutError) as caught:
        write(table, OLD)
    assert len(db.requests) == 1
    assert explain(caught.value).outcome_unknown


def test_a_cancelled_resend_does_not_disprove_an_attempt_that_is_still_on_its_way(db):
    table = db.resource().Table("orders")
    register(table, unsafe_writes="transact", attempt_timeout="1s", max_attempts=2)
    db.stall(5)
    db.cancel("TransactionConflict")
    with pytest.raises(OutcomeUnknown) as caught:
        table.update_item(Key=KEY, UpdateExpression="ADD n :one", ExpressionAttributeValues={":one": 1})
    assert not is_retryable(caught.value)
    clock.sleep(5)
    assert db.items("orders") == [KEY | {"n": 1}]

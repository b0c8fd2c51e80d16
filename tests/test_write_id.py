"""WRITE_ID: a resend that fails its condition against the call's own first attempt is a success."""

import uuid

import pytest
from botocore.exceptions import ClientError

from dynamo_retry import OutcomeUnknown, register

KEY = {"pk": "a"}
ABSENT = {"ConditionExpression": "attribute_not_exists(pk)"}


@pytest.fixture
def table(db):
    table = db.resource().Table("orders")
    register(table, write_id="wid")
    return table


def bump(table, wid="mine", **more):
    return table.update_item(
        Key=KEY,
        UpdateExpression="SET v = :next, #id = :id, doc.#id = :id, blob_ = :b REMOVE gone ADD n :one",
        ConditionExpression="v = :one",
        ExpressionAttributeNames={"#id": "wid"},
        ExpressionAttributeValues={":next": 2, ":one": 1, ":id": wid, ":b": b"\xff"},
        **more,
    )


def meanwhile(db, table, item):
    """Another writer stores this between the lost reply and the resend."""
    other, pending = db.resource().Table("orders"), [item]
    table.meta.client.meta.events.register_first(
        "needs-retry.dynamodb", lambda **_: (pending and other.put_item(Item=pending.pop()) and None) or None
    )


@pytest.mark.parametrize("wid", ["text", 12345678901234567890, b"\x00\xff"])
def test_a_create_succeeds_with_no_extra_request(db, table, wid):
    db.lose_reply()
    response = table.put_item(Item=KEY | {"wid": wid}, **ABSENT)
    assert (response.keys(), response["ResponseMetadata"]["HTTPStatusCode"]) == ({"ResponseMetadata"}, 200)
    assert response["ResponseMetadata"]["DynamoRetry"]["OutcomeUnknown"] is False
    assert [each.operation for each in db.requests] == ["PutItem"] * 2


@pytest.mark.parametrize("values", ["NONE", "ALL_NEW", "UPDATED_NEW"])
def test_an_update_returns_what_its_lost_reply_had(db, table, values):
    before = KEY | {"v": 1, "n": 5, "doc": {"other": 1}, "gone": 1, "kept": 1}
    table.put_item(Item=before)
    lost = bump(table, ReturnValues=values)
    table.put_item(Item=before)
    db.fail(applied=True)
    assert bump(table, ReturnValues=values).get("Attributes") == lost.get("Attributes")
    assert db.items("orders")[0]["n"] == 6


def test_old_values_cannot_be_recovered(db, table):
    table.put_item(Item=KEY | {"v": 1, "doc": {}})
    db.lose_reply()
    with pytest.raises(OutcomeUnknown):
        bump(table, ReturnValues="ALL_OLD")


@pytest.mark.parametrize("applied", [True, False])
@pytest.mark.parametrize("theirs", [{"wid": "theirs"}, {}, {"other": "mine"}, {"wid": b"mine"}])
def test_another_writers_item_is_no_success(db, table, applied, theirs):
    db.reset(applied=applied)
    meanwhile(db, table, KEY | theirs)
    with pytest.raises(OutcomeUnknown):
        table.put_item(Item=KEY | {"wid": "mine"}, **ABSENT)


@pytest.mark.parametrize("item", [KEY, KEY | {"wid": None}, KEY | {"wid": True}])
def test_equal_contents_are_no_proof(db, table, item):
    db.lose_reply()
    with pytest.raises(OutcomeUnknown):
        table.put_item(Item=item, **ABSENT)


def test_an_id_that_the_update_leaves_alone_is_no_proof(db, table):
    table.put_item(Item=KEY | {"wid": "earlier", "v": 1})
    db.lose_reply()
    with pytest.raises(OutcomeUnknown):
        table.update_item(
            Key=KEY,
            UpdateExpression="SET v = :next, copy_ = :id",
            ConditionExpression="v = :one AND wid = :id",
            ExpressionAttributeValues={":next": 2, ":one": 1, ":id": "earlier"},
        )


def test_with_no_lost_reply_a_failed_condition_stays_one(db, table):
    table.put_item(Item=KEY | {"wid": "mine"})
    db.throttle()
    with pytest.raises(ClientError, match="ConditionalCheckFailed"):
        table.put_item(Item=KEY | {"wid": "mine"}, **ABSENT)


def test_through_a_client_of_either_stack(server, either):
    server.lose_reply()
    item = {"pk": {"S": "a"}, "wid": {"S": str(uuid.uuid4())}}
    response = either(write_id=" wid ").put_item(TableName="orders", Item=item, **ABSENT)
    assert "Error" not in response

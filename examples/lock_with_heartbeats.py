"""A lock with a lease. Each write is safe to resend, so a lost reply never costs the holder its lock."""

import contextlib
import time

from boto3.dynamodb.conditions import Attr

import dynamo_retry
from dynamo_retry.testing import FakeDynamoDB

LEASE = 30  # seconds
KEY = {"pk": "nightly-report"}


def hold(table, me, condition):
    # Giving up well inside the lease leaves the holder time to stop its work.
    with dynamo_retry.deadline(LEASE / 3):
        try:
            table.put_item(
                Item=KEY | {"holder": me, "expires": int(time.time()) + LEASE}, ConditionExpression=condition
            )
        except (table.meta.client.exceptions.ConditionalCheckFailedException, dynamo_retry.OutcomeUnknown):
            return False  # a lock that is only possibly held is not held
    return True


def acquire(table, me):
    # "Or it is mine already" lets a resend succeed against its own first attempt.
    return hold(table, me, Attr("pk").not_exists() | Attr("expires").lt(int(time.time())) | Attr("holder").eq(me))


def heartbeat(table, me):
    return hold(table, me, Attr("holder").eq(me))


def release(table, me):
    with contextlib.suppress(dynamo_retry.OutcomeUnknown):  # at worst, the lease runs out
        table.delete_item(Key=KEY, ConditionExpression=Attr("holder").eq(me))


def expect(what, got, wanted):
    print(f"{what}: {got}")
    assert got == wanted


with FakeDynamoDB() as db:
    db.create_table("locks")
    locks = db.resource().Table("locks")
    dynamo_retry.register(locks)

    db.lose_reply()
    expect("alice acquires, though her reply is lost", acquire(locks, "alice"), True)
    expect("bob acquires", acquire(locks, "bob"), False)
    for fault in (db.lose_reply, db.throttle, db.fail):
        fault()
        expect(f"alice's heartbeat survives {fault.__name__}", heartbeat(locks, "alice"), True)
    db.lose_reply()
    release(locks, "alice")
    expect("bob acquires after her release", acquire(locks, "bob"), True)
    expect("alice's late heartbeat", heartbeat(locks, "alice"), False)

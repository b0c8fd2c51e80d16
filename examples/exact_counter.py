"""A counter that stays exact while one reply in ten is lost."""

import dynamo_retry
from dynamo_retry.testing import FakeDynamoDB

INCREMENTS = 100


def count(**settings):
    with FakeDynamoDB(seed=1) as db:
        db.create_table("counters")
        db.lose_reply(chance=0.1)
        table = db.resource().Table("counters")
        with dynamo_retry.register(table, **settings):
            for _ in range(INCREMENTS):
                table.update_item(
                    Key={"pk": "visits"}, UpdateExpression="ADD n :one", ExpressionAttributeValues={":one": 1}
                )
        return db.items("counters")[0]["n"]


stock, exact = count(enabled=False), count(unsafe_writes="transact")
print(f"{INCREMENTS} increments: stock boto3 counted {stock}, unsafe_writes=transact counted {exact}")
assert stock > exact == INCREMENTS

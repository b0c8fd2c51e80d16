"""Concurrent counters on a small table, with lost replies. Needs aiobotocore."""

import asyncio
import os

from aiobotocore.session import get_session

import dynamo_retry
from dynamo_retry.testing import FakeDynamoDB


async def count(client, page):
    await client.update_item(
        TableName="pages",
        Key={"pk": {"S": page}},
        UpdateExpression="ADD visits :one",
        ExpressionAttributeValues={":one": {"N": "1"}},
    )


async def main():
    session = get_session()
    with dynamo_retry.register(session, unsafe_writes="transact") as retries:
        async with session.create_client("dynamodb") as client:
            await asyncio.gather(*(count(client, f"page-{n % 4}") for n in range(60)))
        print(retries.report())


with FakeDynamoDB(http=True) as db:
    os.environ.update(db.environ, no_proxy="127.0.0.1")
    db.create_table("pages", write=150, burst=0.2)
    db.lose_reply(times=3)
    asyncio.run(main())
    visits = [int(item["visits"]) for item in db.items("pages")]
    print("Visits:", visits)
    assert visits == [15, 15, 15, 15]

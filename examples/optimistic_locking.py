"""Read, change and write back from several threads, with tenacity starting again when another writer wins.

Stock boto3 resends a write whose reply was lost. The resend fails its version check, the loop takes that for a lost
race, and the deposit is made twice. Under `transact`, a failed condition always means that nothing was written.
"""

from concurrent.futures import ThreadPoolExecutor

import tenacity

import dynamo_retry
from dynamo_retry.testing import FakeDynamoDB

DEPOSITS = 40
KEY = {"pk": "savings"}

with FakeDynamoDB(seed=1) as db:
    db.create_table("accounts")
    client = db.resource().meta.client  # takes plain Python values, and unlike a Table may be shared by threads
    dynamo_retry.register(client, unsafe_writes="transact")
    client.put_item(TableName="accounts", Item=KEY | {"balance": 0, "version": 0})

    @tenacity.retry(
        retry=tenacity.retry_if_exception_type(client.exceptions.ConditionalCheckFailedException)
        | tenacity.retry_if_exception(dynamo_retry.is_retryable),
        wait=tenacity.wait_random_exponential(0.005, max=0.1),
        stop=tenacity.stop_after_attempt(100),
        reraise=True,
    )
    def deposit(amount):
        account = client.get_item(TableName="accounts", Key=KEY, ConsistentRead=True)["Item"]
        client.put_item(
            TableName="accounts",
            Item=KEY | {"balance": account["balance"] + amount, "version": account["version"] + 1},
            ConditionExpression="version = :seen",
            ExpressionAttributeValues={":seen": account["version"]},
        )

    db.latency = 0.002
    db.lose_reply(chance=0.15)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(deposit, [10] * DEPOSITS))

    outcomes = [request.outcome for request in db.requests]
    balance = db.items("accounts")[0]["balance"]
    print(f"{outcomes.count('reset')} replies and {outcomes.count('TransactionCanceledException')} races were lost")
    print(f"{DEPOSITS} deposits of 10 left a balance of {balance}")
    assert balance == 10 * DEPOSITS

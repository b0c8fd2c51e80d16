"""A Lambda handler with a deadline and Powertools idempotency. Needs aws-lambda-powertools."""

import time

from aws_lambda_powertools.utilities.idempotency import DynamoDBPersistenceLayer, idempotent
from botocore.exceptions import ClientError

import dynamo_retry
from dynamo_retry.testing import FakeDynamoDB

db = FakeDynamoDB()
db.create_table("accounts")
db.create_table("idempotency", key="id")
session = db.session()  # in Lambda: boto3.Session()

dynamo_retry.register(session, unsafe_writes="transact")
accounts = session.resource("dynamodb").Table("accounts")
store = DynamoDBPersistenceLayer(table_name="idempotency", boto3_session=session)


@dynamo_retry.deadline
@idempotent(persistence_store=store)
def handler(event, context):
    accounts.update_item(
        Key={"pk": event["account"]},
        UpdateExpression="ADD balance :amount",
        ExpressionAttributeValues={":amount": event["amount"]},
    )
    return {"credited": event["amount"]}


class Context:
    """What Lambda passes, for a function with a timeout of 1.5 seconds."""

    def __init__(self):
        self.end = time.monotonic() + 1.5

    def get_remaining_time_in_millis(self):
        return int((self.end - time.monotonic()) * 1000)


event = {"payment": "p-1", "account": "ada", "amount": 10}

db.throttle(table="accounts", times=None)
context = Context()
try:
    handler(event, context)
except ClientError as error:
    print(f"Throttled: {dynamo_retry.explain(error).code}, with {context.get_remaining_time_in_millis()} ms to spare")
assert db.items("idempotency") == []  # deleted, so Lambda's retry may run

db.heal()
db.lose_reply(table="accounts")
print("Retried, and a reply was lost:", handler(event, Context()))
print("Delivered again:", handler(event, Context()))

print("Stored:", db.items("accounts"))
assert db.items("accounts") == [{"pk": "ada", "balance": 10}]
db.close()

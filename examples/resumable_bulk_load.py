"""A bulk load that saves what is left when it has to stop, and later sends only that."""

import json
import tempfile
from pathlib import Path

from botocore.exceptions import BotoCoreError, ClientError

import dynamo_retry
from dynamo_retry.testing import FakeDynamoDB

ROWS = 200


def load(client, checkpoint):
    """Writes the requests in the checkpoint file, and leaves in it those that are still to do."""
    pending = json.loads(checkpoint.read_text())
    try:
        while pending:
            client.batch_write_item(RequestItems={"orders": pending[:25]})
            del pending[:25]
    except dynamo_retry.BatchIncomplete as error:
        pending[:25] = error.unprocessed["orders"]
        raise
    finally:  # after any other error, the whole batch is still to do
        checkpoint.write_text(json.dumps(pending))


with FakeDynamoDB() as db, tempfile.TemporaryDirectory() as folder:
    db.create_table("orders")
    client = db.client()
    dynamo_retry.register(client, max_attempts=3)  # so that the example gives up soon
    checkpoint = Path(folder, "pending.json")
    checkpoint.write_text(json.dumps([{"PutRequest": {"Item": {"pk": {"S": str(n)}}}} for n in range(ROWS)]))

    db.partial(processed=10, after=3)  # the fourth batch is cut short, and then the service fails
    db.fail("ServiceUnavailable", times=None)
    try:
        load(client, checkpoint)
    except (ClientError, BotoCoreError) as error:
        print(error)
    done, left = len(db.items("orders")), len(json.loads(checkpoint.read_text()))
    print(f"first run: {done} rows stored, {left} left")
    assert (done, left) == (85, 115)

    db.heal()
    load(client, checkpoint)
    print(f"second run: {len(db.items('orders'))} rows stored, for {db.counts.write_units:.0f} write units in all")
    assert len(db.items("orders")) == db.counts.write_units == ROWS

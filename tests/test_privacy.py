"""No key, item or credential reaches anything that the plugin writes, however a call ends."""

import base64
import logging
import traceback

import pytest
from botocore.exceptions import BotoCoreError, ClientError
from opentelemetry.sdk.trace import TracerProvider

from dynamo_retry import clock, deadline, explain, override, register

MARK = "s3cr3t"
MARKS = (MARK, base64.b64encode(MARK.encode()).decode(), "8675309")
KEY, OTHER_KEY = {"pk": {"S": MARK}}, {"pk": {"S": f"{MARK}2"}}
ITEM = KEY | {"blob": {"B": MARK.encode()}, "n": {"N": "8675309"}, "map": {"M": {MARK: {"SS": [MARK]}}}}
ORDERS, VALUE = {"TableName": "orders"}, {"ExpressionAttributeValues": {":v": {"S": MARK}}}
ADD = {"Key": KEY, "UpdateExpression": "ADD n :v", "ExpressionAttributeValues": {":v": ITEM["n"]}}
GUARD = {"ConditionExpression": "attribute_not_exists(pk)", "ReturnValuesOnConditionCheckFailure": "ALL_OLD"}
UPDATE = {"Statement": f"UPDATE orders SET note = 'from {MARK}' WHERE pk = '{MARK}'"}

CALLS = [
    ("get_item", ORDERS | {"Key": KEY}),
    ("put_item", ORDERS | {"Item": ITEM}),
    ("put_item", ORDERS | {"Item": ITEM} | GUARD),
    ("update_item", ORDERS | ADD | {"ReturnValues": "ALL_OLD"}),
    ("query", ORDERS | VALUE | {"KeyConditionExpression": "pk = :v"}),
    ("batch_get_item", {"RequestItems": {"orders": {"Keys": [KEY, OTHER_KEY]}}}),
    ("batch_write_item", {"RequestItems": {"orders": [{"PutRequest": {"Item": each}} for each in (ITEM, OTHER_KEY)]}}),
    ("transact_write_items", {"TransactItems": [{"Update": ORDERS | ADD}]}),
    ("execute_statement", {"Statement": f"SELECT * FROM \"orders\" WHERE pk = '{MARK}'"}),
    ("execute_statement", {"Statement": f"INSERT INTO orders VALUE {{'pk': '{MARK}', 'n': 8675309}}"}),
    ("batch_execute_statement", {"Statements": [UPDATE, UPDATE]}),
    ("execute_transaction", {"TransactStatements": [UPDATE]}),
]

# Name: (faults, settings, one way in which a call must end).
ALWAYS = {"times": None}
ENDINGS = {
    "healthy": (lambda db: None, {}, "ConditionalCheckFailedException"),
    "retried": (lambda db: db.throttle(), {}, "dict"),
    "throttled": (lambda db: db.throttle(**ALWAYS), {}, "ProvisionedThroughputExceededException"),
    "hot key": (lambda db: db.throttle("TableWriteKeyRangeThroughputExceeded", times=2), {}, "dict"),
    "shed": (lambda db: db.capacity("orders", read=0.01, write=0.01), {"max_queue_wait": 0}, "Provisioned"),
    "limited": (lambda db: None, {"limits": "orders:write=0.01"}, "DeadlineExceeded"),
    "lost": (lambda db: db.lose_reply(), {}, "OutcomeUnknown"),
    "lost, strict": (lambda db: db.lose_reply(), {"unsafe_writes": "strict"}, "BatchIncomplete"),
    "lost, transact": (lambda db: db.lose_reply(**ALWAYS), {"unsafe_writes": "transact"}, "OutcomeUnknown"),
    "lost, then throttled": (lambda db: (db.lose_reply(), db.throttle(**ALWAYS)), {}, "ConnectionClosedError"),
    "partial": (lambda db: (db.partial(1), db.throttle(**ALWAYS)), {}, "BatchIncomplete"),
    "best effort": (lambda db: (db.partial(1), db.reset(**ALWAYS)), {"complete_batches": "best_effort"}, "dict"),
    "cancelled": (lambda db: db.cancel("TransactionConflict", **ALWAYS), {}, "TransactionCanceledException"),
    "checksum": (lambda db: db.corrupt("checksum", **ALWAYS), {}, "ChecksumError"),
    "cut off": (lambda db: db.reply(200, f'{{"Item": {{"pk": {{"S": "{MARK}'.encode(), **ALWAYS), {}, "HTTPClient"),
    "hang": (lambda db: db.hang(**ALWAYS), {}, "ReadTimeoutError"),
    "refused": (lambda db: db.refuse(**ALWAYS), {}, "EndpointConnectionError"),
    "outage": (lambda db: db.outage(1000), {}, "ClientError"),
}


@pytest.fixture
def watched(db, caplog, capsys):
    """A client with every kind of telemetry on, and a function that returns all that it has written."""
    caplog.set_level(logging.DEBUG, "dynamo_retry")
    client = db.client(aws_access_key_id=f"AKIA{MARK}", aws_secret_access_key=MARK, aws_session_token=MARK)
    client.put_item(TableName="orders", Item=ITEM)
    retries, records = register(client, metrics="both", max_attempts=3), []
    retries.subscribe(records.append)
    retries.subscribe(lambda record: 1 / 0)
    with retries, TracerProvider().get_tracer(__name__).start_as_current_span("test") as span:

        def written():
            # OpenTelemetry's metrics are labelled from the rows of stats() and from the records.
            events = [dict(event.attributes) for event in span.events]
            logs = [vars(record) for record in caplog.records]
            return repr([caplog.text, logs, capsys.readouterr(), events, records, retries.stats(), retries.report()])

        yield client, written


def outcome(client, method, arguments):
    """The result or the error, and what the plugin says of it."""
    try:
        result = getattr(client, method)(**arguments)
    except (ClientError, BotoCoreError) as error:
        metadata = getattr(error, "response", None) and error.response["ResponseMetadata"]
        said = [traceback.format_exception(error), error, metadata, getattr(error, "dynamo_retry", None)]
        return error, repr([said, explain(error), str(explain(error))])
    return result, repr([result["ResponseMetadata"], explain(result), str(explain(result))])


def assert_clean(text):
    assert not [text[max(0, at - 150) : at + 30] for mark in MARKS if (at := text.find(mark)) >= 0]


@pytest.mark.parametrize("ending", ENDINGS)
def test_nothing_leaks(db, watched, ending):
    (client, written), (script, settings, expected), endings = watched, ENDINGS[ending], ""
    for method, arguments in CALLS:
        db.heal()
        script(db)
        with override(**settings), deadline(5):
            result, said = outcome(client, method, arguments)
        endings += type(result).__name__
        assert_clean(said + written())
        clock.sleep(0 if ending in ("shed", "limited") else 61)  # so that no warning is held back
    assert expected in endings


@pytest.mark.parametrize("code", ["ThrottlingException", "InternalServerError", "ValidationException"])
def test_a_value_that_the_service_echoes_stays_in_the_services_own_message(db, watched, code):
    client, written = watched
    db.throttle()
    db.fail(code, message=f"Cannot use {MARK}", times=None)
    error, _ = outcome(client, *CALLS[0])
    assert MARK in str(error)  # as under stock boto3
    assert_clean(written() + repr([explain(error), error.response["ResponseMetadata"]]))


def test_a_failing_subscriber_does_not_log_what_the_caller_was_handling(db, watched):
    client, written = watched
    db.throttle()
    try:
        raise KeyError(MARK)
    except KeyError:
        outcome(client, *CALLS[0])
    text = written()
    assert "ZeroDivisionError" in text
    assert_clean(text)


@pytest.mark.parametrize(
    "statement",
    [
        f"SELECT 'from {MARK}' FROM orders",
        f"SELECT /* from {MARK} */ * FROM orders",
        f"SELECT * -- asked from {MARK}\nFROM orders",
        f'SELECT prices."from {MARK}" FROM orders',
        f"SELECT `from {MARK}` FROM orders",
        f"UPDATE '{MARK}' SET n = 1",
        f"INSERT INTO {{'pk': '{MARK}'}}",
        f"EXISTS(SELECT * FROM orders WHERE pk = '{MARK}')",
        MARK,
    ],
    ids=range(9),
)
def test_no_other_part_of_a_statement_is_taken_for_its_table(db, watched, statement):
    client, written = watched
    db.throttle(reason=None, times=None)
    _, said = outcome(client, "execute_statement", {"Statement": statement})
    assert_clean(said + written())

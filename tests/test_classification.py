"""Each row of the classification table through a real client, and everything that stock botocore retries."""

import io
import itertools
import json
import random
import socket
import ssl
import time

import botocore.loaders
import botocore.session
import pytest
import urllib3
import urllib3.exceptions as http
from botocore import exceptions as boto
from botocore import utils
from botocore.awsrequest import AWSResponse
from botocore.config import Config
from botocore.credentials import Credentials, DeferredRefreshableCredentials
from botocore.retries import standard

from dynamo_retry import OutcomeUnknown, clock, explain, register
from dynamo_retry.testing import FakeDynamoDB

KEY = {"TableName": "orders", "Key": {"pk": {"S": "a"}}}
ADD = KEY | {"UpdateExpression": "ADD n :one", "ExpressionAttributeValues": {":one": {"N": "1"}}}
TRANSACTION = {"TransactItems": [{"Update": ADD}, {"Delete": KEY | {"Key": {"pk": {"S": "b"}}}}]}
URL = "http://127.0.0.1"


@pytest.fixture(scope="module")
def shared():
    with FakeDynamoDB() as db:
        db.create_table("orders")
        yield db, db.client(config=Config(retries={"mode": "standard"}))  # legacy mode is given longer


@pytest.fixture
def db(shared, instant_retries):
    """One fake and one client for all the rows, since making them costs more than a row does."""
    random.seed(0)
    shared[0].heal()
    shared[0].requests.clear()
    return shared[0]


@pytest.fixture
def client(shared, db):
    with register(shared[1], pacing=False):
        yield shared[1]


def failure(call, **request):
    with pytest.raises((boto.ClientError, boto.BotoCoreError)) as caught:
        call(**request)
    return caught.value


@pytest.mark.parametrize(
    ("code", "status", "kind"),
    [
        ("ProvisionedThroughputExceededException", 400, "throttle"),
        ("ThrottlingException", 400, "throttle"),
        ("RequestLimitExceeded", 400, "throttle"),
        ("SlowDown", 503, "throttle"),
        ("Unheard", 429, "throttle"),
        ("TransactionConflictException", 400, "conflict"),
        ("ReplicatedWriteConflictException", 409, "conflict"),
        ("TransactionInProgressException", 400, "conflict"),
        ("InternalServerError", 500, "transient"),
        ("RequestTimeout", 400, "transient"),
        *[("Unheard", status, "transient") for status in (408, 500, 502, 503, 504)],
        ("LimitExceededException", 400, "limit"),
    ],
)
def test_retried_until_the_deadline(db, client, monkeypatch, code, status, kind):
    monkeypatch.setattr("time.monotonic", itertools.repeat(time.monotonic()).__next__)  # only waits take time
    db.fail(code, status, times=None)
    start = clock.now()
    error = failure(client.get_item, **KEY)
    assert 5 < db.requests[-1].at - start < 10
    assert type(error) is client.exceptions.from_code(code)
    assert (error.response["Error"]["Code"], explain(error).kind, explain(error).retryable) == (code, kind, True)
    assert error.response["ResponseMetadata"]["DynamoRetry"]["Stopped"] == "deadline"


@pytest.mark.parametrize(
    ("code", "message", "kind"),
    [
        ("UnrecognizedClientException", None, "doubtful"),
        ("ExpiredTokenException", None, "doubtful"),
        ("ItemCollectionSizeLimitExceededException", None, "doubtful"),
        ("InvalidSignatureException", "Signature expired: 20260101T000000Z is now earlier than", "doubtful"),
        ("InvalidSignatureException", "Signature not yet current: 20260101T000000Z is still later than", "doubtful"),
        (
            "LimitExceededException",
            "Subscriber limit exceeded: There is a limit of 2500 tables per subscriber",
            "limit",
        ),
    ],
)
def test_what_seldom_heals_gets_three_attempts(db, client, code, message, kind):
    db.fail(code, message=message, times=None)
    error = failure(client.update_item, **ADD)
    assert (len(db.requests), explain(error).kind, explain(error).retryable) == (3, kind, False)


def test_too_many_table_operations_at_once_is_no_fixed_quota(db, client):
    message = "Subscriber limit exceeded: Only 500 tables can be created, updated, or deleted simultaneously"
    db.fail("LimitExceededException", message=message, times=5)
    assert explain(client.list_tables()).attempts == 6


@pytest.mark.parametrize(
    ("code", "status"),
    [
        ("AccessDeniedException", 400),
        ("ConditionalCheckFailedException", 400),
        ("IncompleteSignatureException", 400),
        ("MissingAuthenticationTokenException", 400),
        ("ResourceInUseException", 400),
        ("ResourceNotFoundException", 400),
        ("ValidationException", 400),
        ("InvalidSignatureException", 400),
        ("IdempotentParameterMismatchException", 400),
        *[("Unheard", status) for status in (400, 403, 404, 413)],
    ],
)
def test_permanent_errors_get_one_attempt(db, client, code, status):
    db.fail(code, status, times=None)
    error = failure(client.get_item, **KEY)
    assert type(error) is client.exceptions.from_code(code)
    assert (len(db.requests), explain(error).kind, explain(error).retryable) == (1, "permanent", False)


@pytest.mark.parametrize(
    ("reasons", "kind"),
    [
        (["None", "ThrottlingError"], "throttle"),
        (["ProvisionedThroughputExceeded", "None"], "throttle"),
        (["TransactionConflict", "ThrottlingError"], "throttle"),
        (["None", "TransactionConflict"], "conflict"),
    ],
)
def test_a_cancellation_for_throttles_and_conflicts_is_resent_unchanged(db, client, reasons, kind):
    db.cancel(*reasons)
    assert explain(client.transact_write_items(**TRANSACTION)).kind == kind
    first, second = db.requests
    assert first.body == second.body
    assert first.body["ClientRequestToken"]


@pytest.mark.parametrize(
    "reasons",
    [
        ["ConditionalCheckFailed", "ThrottlingError"],
        ["TransactionConflict", "ValidationError"],
        ["ItemCollectionSizeLimitExceeded", "None"],
        ["Unheard", "TransactionConflict"],
        ["None", "None"],
    ],
)
def test_any_other_cancellation_is_raised_as_it_is(db, client, reasons):
    db.cancel(*reasons)
    error = failure(client.transact_write_items, **TRANSACTION)
    assert [reason["Code"] for reason in error.response["CancellationReasons"]] == reasons
    assert (len(db.requests), explain(error).kind) == (1, "permanent")


def test_unprocessed_entries_are_a_throttle(db, client):
    db.partial(1)
    deletes = [{"DeleteRequest": {"Key": {"pk": {"S": key}}}} for key in "xy"]
    diagnosis = explain(client.batch_write_item(RequestItems={"orders": deletes}))
    assert (diagnosis.kind, diagnosis.attempts) == ("throttle", 2)


DAMAGE = {
    "reset": lambda db, **when: db.reset(**when),
    "timeout": lambda db, **when: db.hang(**when),
    "checksum": lambda db, **when: db.corrupt("checksum", **when),
    "checksum that is no number": lambda db, **when: db.corrupt("bad-checksum-header", **when),
    "checksum of an error": lambda db, **when: db.fail("ValidationException", headers={"x-amz-crc32": "1"}, **when),
    "cut-off body": lambda db, **when: db.corrupt("cut-off", **when),
    "cut-off JSON": lambda db, **when: db.reply(200, b'{"Item": {"pk"', **when),
    "a proxy's 200": lambda db, **when: db.corrupt("html", **when),
    "a proxy's 502": lambda db, **when: db.reply(502, b"<html>Bad \xff gateway</html>", **when),
    "an empty 503": lambda db, **when: db.reply(503, b"", **when),
}


@pytest.mark.parametrize("name", DAMAGE)
def test_a_lost_or_damaged_reply_is_transient_and_never_a_result(db, client, name):
    DAMAGE[name](db)
    diagnosis = explain(client.get_item(**KEY))
    assert (diagnosis.kind, diagnosis.attempts) == ("transient", 2)
    DAMAGE[name](db, times=None)
    assert explain(failure(client.get_item, **KEY)).kind == "transient"
    db.requests.clear()
    assert isinstance(failure(client.update_item, **ADD), OutcomeUnknown)
    assert len(db.requests) == 1


def through_proxy(error):
    return boto.ProxyConnectionError(proxy_url=URL, error=http.ProxyError("Unable to connect to proxy", error))


def over_tls(error):
    return boto.SSLError(endpoint_url=URL, error=http.SSLError(error))


@pytest.mark.parametrize(
    ("error", "kind"),
    [
        (boto.EndpointConnectionError(endpoint_url=URL, error=socket.gaierror(-2, "unknown name")), "unreachable"),
        (boto.ConnectTimeoutError(endpoint_url=URL), "unreachable"),
        (through_proxy(http.NewConnectionError(None, "refused")), "unreachable"),
        (through_proxy(http.ConnectTimeoutError("timed out")), "unreachable"),
        (through_proxy(ConnectionResetError()), "transient"),
        (over_tls(ssl.SSLEOFError()), "transient"),
        (boto.HTTPClientError(error=OSError()), "transient"),
        (over_tls(ssl.SSLCertVerificationError()), "permanent"),
        (RuntimeError("from the caller's own handler"), "permanent"),
    ],
)
def test_only_a_write_that_provably_never_left_is_resent(db, client, error, kind):
    pending = [error]

    def fail_once(**_):
        if pending:
            raise pending.pop()

    client.meta.events.register("before-send", fail_once)
    try:
        outcome = client.update_item(**ADD)
    except Exception as raised:
        outcome = raised
    client.meta.events.unregister("before-send", fail_once)
    assert explain(outcome).kind == kind
    assert type(outcome) is {"unreachable": dict, "transient": OutcomeUnknown, "permanent": type(error)}[kind]


def test_an_endpoint_gets_four_attempts_until_it_has_answered(db, client):
    db.refuse(times=4)
    error = failure(client.update_item, **ADD)
    assert (type(error), explain(error).attempts) == (boto.EndpointConnectionError, 4)
    client.get_item(**KEY)
    db.refuse(times=8)
    assert explain(client.update_item(**ADD)).attempts == 9


@pytest.mark.usefixtures("standard_mode")
def test_a_credential_with_a_line_break_fails_at_once_and_leaves_no_doubt(server):
    client = server.session().client("dynamodb", aws_access_key_id="testing\n", aws_secret_access_key="testing")
    register(client)
    diagnosis = explain(failure(client.update_item, **ADD))
    assert (diagnosis.code, diagnosis.attempts, diagnosis.outcome_unknown) == ("HTTPClientError", 4, False)
    assert server.requests == []


def retried_by_stock():
    """Codes and statuses, read from the installed botocore so that a new release's additions show here."""
    codes = [
        *standard.ThrottledRetryableChecker._THROTTLED_ERROR_CODES,
        *standard.TransientRetryableChecker._TRANSIENT_ERROR_CODES,
        *getattr(utils, "INVALID_CREDENTIAL_ERROR_CODES", ()),
    ]
    found = {(code, 400) for code in codes}
    found |= {("Unheard", status) for status in standard.TransientRetryableChecker._TRANSIENT_STATUS_CODES}
    loader = botocore.loaders.create_loader()
    legacy = loader.load_data("_retry")
    for scope in legacy["retry"]["__default__"], legacy["retry"]["dynamodb"]["__default__"]:
        for policy in scope["policies"].values():
            when = legacy["definitions"].get(policy.get("$ref"), policy)["applies_when"].get("response", {})
            if when.keys() & {"service_error_code", "http_status_code"}:
                found.add((when.get("service_error_code", "Unheard"), when.get("http_status_code", 400)))
    return sorted(found)


def test_every_error_that_stock_retries_is_retried(db, client):
    model = client.meta.service_model
    modelled = [(shape.error_code, 400) for shape in model.error_shapes if "retryable" in shape.metadata]
    cases = retried_by_stock() + modelled
    assert len(cases) > 20
    for code, status in cases:
        db.fail(code, status)
        assert explain(client.delete_item(**KEY)).attempts == 2, (code, status)


def test_an_error_that_only_a_newer_model_calls_retryable_is_retried(db, client, monkeypatch):
    shapes = client.meta.service_model.operation_model("GetItem").error_shapes
    shape = next(shape for shape in shapes if shape.name == "ResourceNotFoundException")
    for throttling, kind in (True, "throttle"), (False, "transient"):
        monkeypatch.setitem(shape.metadata, "retryable", {"throttling": throttling})
        db.fail(shape.name)
        assert explain(client.get_item(**KEY)).kind == kind


def test_each_attempt_is_signed_with_the_credentials_of_the_moment(db):
    credentials = Credentials("expired", "testing")
    session = botocore.session.get_session()
    session._credentials = credentials
    client = session.create_client("dynamodb", endpoint_url=db.endpoint_url)
    register(client).subscribe(lambda _: setattr(credentials, "access_key", "renewed"))
    db.fail("ExpiredTokenException")
    client.get_item(**KEY)
    assert ["=renewed/" in request.headers["Authorization"] for request in db.requests] == [False, True]


@pytest.mark.parametrize("codes", [["InvalidEndpoint"], ["Throttling", "InvalidEndpoint", "Throttling"]], ids="-".join)
def test_endpoint_discovery_still_replaces_a_stale_endpoint(db, monkeypatch, codes):
    monkeypatch.setenv("AWS_ENDPOINT_URL_DYNAMODB", db.endpoint_url)  # an `endpoint_url` would turn discovery off
    client = botocore.session.get_session().create_client("dynamodb", config=Config(endpoint_discovery_enabled=True))
    assert client.meta.endpoint_url == db.endpoint_url
    register(client, pacing=False)
    endpoints = {"Endpoints": [{"Address": db.endpoint_url, "CachePeriodInMinutes": 60}]}
    db.reply(200, json.dumps(endpoints).encode(), operation="DescribeEndpoints", times=None)
    for code in codes:
        db.fail(f"{code}Exception", operation="GetItem")
    client.get_item(**KEY)
    operations = [request.operation for request in db.requests]
    assert (operations.count("DescribeEndpoints"), operations.count("GetItem")) == (2, len(codes) + 1)


LASTING = [
    "Decreases are limited to once in 1 day(s)",
    "Updates are limited in the 24h window",
    "The new value is more than twice current value",
    "The request would have caused the ReadCapacityUnits limit to be exceeded",
    "The value exceeds TableMaxReadCapacityUnits",
]


@pytest.mark.parametrize("message", LASTING)
def test_a_quota_that_lasts_for_hours_gets_few_attempts(db, client, message):
    db.fail("LimitExceededException", message=message, times=None)
    with pytest.raises(boto.ClientError) as caught:
        client.update_table(TableName="orders", BillingMode="PAY_PER_REQUEST")
    assert (len(db.requests), explain(caught.value).retryable) == (3, False)


@pytest.mark.parametrize("status", [501, 507, 599])
def test_any_server_error_is_transient(db, client, status):
    db.fail("Unheard", status)
    assert explain(client.get_item(**KEY)).kind == "transient"


def test_backups_that_are_not_available_yet_are_waited_for(db, client):
    ready = clock.now() + 8

    def not_yet(**_):
        if clock.now() < ready:
            db.fail("ContinuousBackupsUnavailableException")

    client.meta.events.register("before-sign", not_yet)
    try:
        client.update_continuous_backups(
            TableName="orders", PointInTimeRecoverySpecification={"PointInTimeRecoveryEnabled": True}
        )
    finally:
        client.meta.events.unregister("before-sign", not_yet)
    assert 3 < len(db.requests) < 12


@pytest.mark.parametrize("failures", [1, 10**6])
def test_a_failed_refresh_of_credentials_sent_nothing(db, failures):
    session, tries = db.session(), itertools.count()

    def fetch():
        if next(tries) < failures:
            raise boto.CredentialRetrievalError(provider="container-role", error_msg="timed out")
        return {"access_key": "testing", "secret_key": "testing", "token": "t", "expiry_time": "2999-01-01T00:00:00Z"}

    client = db.client(session)
    client._request_signer._credentials = DeferredRefreshableCredentials(fetch, "container-role")
    register(client)
    if failures == 1:
        client.update_item(**ADD)
    else:
        with pytest.raises(boto.CredentialRetrievalError) as caught:
            client.update_item(**ADD)
        assert (explain(caught.value).retryable, explain(caught.value).outcome_unknown) == (True, False)
    assert len(db.requests) == (failures == 1)


def test_a_first_call_to_aws_outlasts_a_failure_of_dns(db):
    client, heals = db.client(endpoint_url="https://dynamodb.us-east-1.amazonaws.com"), clock.now() + 3

    def send(request, **_):
        if clock.now() < heals:
            raise boto.EndpointConnectionError(endpoint_url=request.url, error=socket.gaierror())
        return AWSResponse(request.url, 200, {}, urllib3.HTTPResponse(io.BytesIO(b"{}"), preload_content=False))

    client.meta.events.register("before-send", send)  # so that nothing leaves this process
    register(client)
    assert explain(client.update_item(**ADD)).kind == "unreachable"


@pytest.mark.parametrize("body", [b'""', b"", b"null"])
def test_an_operation_with_no_output_needs_no_object(db, client, body):
    db.reply(200, body)
    client.tag_resource(ResourceArn="arn:aws:dynamodb:us-east-1:123456789012:table/orders", Tags=[])
    assert len(db.requests) == 1


def test_a_timeout_in_fetching_credentials_puts_no_write_in_doubt(db):
    client, errors = db.client(), [boto.ReadTimeoutError(endpoint_url="sts")]

    def sign(**_):
        if errors:
            raise errors.pop()

    client.meta.events.register("before-sign", sign)
    register(client)
    client.update_item(**ADD)
    assert [each.outcome for each in db.requests] == ["ok"]


def test_a_timeout_that_a_handler_raises_again_still_does(db):
    def reraise(exception, **_):
        if exception:
            raise exception

    client = db.client()
    client.meta.events.register("response-received", reraise)
    register(client)
    db.hang(applied=True)
    with pytest.raises(OutcomeUnknown):
        client.update_item(**ADD)
    assert [each.outcome for each in db.requests] == ["hang"]

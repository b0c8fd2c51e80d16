"""The fixtures, and suites that were written without the plugin."""

import os
import subprocess
import sys
import time
from contextlib import nullcontext
from unittest import mock

import boto3
import pytest
from botocore.exceptions import ClientError
from botocore.stub import Stubber
from freezegun import freeze_time
from moto import mock_aws
from pynamodb.attributes import UnicodeAttribute
from pynamodb.models import Model

from dynamo_retry import clock, explain, register
from dynamo_retry.testing import FakeDynamoDB

ITEM = {"pk": {"S": "a"}}

SUITE = """
import os, sys
import pytest

def test_loading_is_cheap_and_nothing_is_autouse(request):
    assert "dynamo_retry.pytest_plugin" in sys.modules
    assert not {"moto", "boto3", "botocore.session", "opentelemetry"} & sys.modules.keys()
    assert request.fixturenames == ["request"]

@pytest.fixture(scope="module")
def retries():
    import dynamo_retry
    with dynamo_retry.register() as registration:
        yield registration

@pytest.mark.parametrize("run", [1, 2])
def test_each_test_starts_afresh(retries, fake_dynamodb, instant_retries, run):
    import boto3
    assert (retries.stats().total.calls, retries.stats().paces) == (0, ())
    fake_dynamodb.create_table("orders", write=1)
    client = boto3.client("dynamodb")
    assert client.meta.endpoint_url == fake_dynamodb.endpoint_url
    for number in range(20):
        client.put_item(TableName="orders", Item={"pk": {"S": str(number)}})
    assert len(fake_dynamodb.items("orders")) == 20
    assert retries.stats().total.waited > 15
    assert retries.stats().total.throttles

def test_nothing_is_left_behind(retries):
    import boto3
    assert (retries.stats().paces, boto3.DEFAULT_SESSION, os.environ["AWS_PROFILE"]) == ((), None, "missing")
    assert "AWS_ENDPOINT_URL_DYNAMODB" not in os.environ
"""


def test_a_users_suite_gets_the_fixtures(tmp_path):
    (tmp_path / "test_app.py").write_text(SUITE)
    developer = {"AWS_PROFILE": "missing", "AWS_IGNORE_CONFIGURED_ENDPOINT_URLS": "true"}
    environ = os.environ | developer | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    command = [sys.executable, "-m", "pytest", "-q", "-p", "dynamo_retry", "--assert=plain"]
    result = subprocess.run(command, cwd=tmp_path, env=environ, capture_output=True, text=True)
    assert "4 passed" in result.stdout, result.stdout + result.stderr


def test_instant_retries_skips_waits_but_counts_them(instant_retries):
    start = clock.now()
    clock.sleep(3600)
    assert clock.now() - start == pytest.approx(3600, abs=120)


def test_fake_dynamodb_leaves_other_services_to_moto(fake_dynamodb):
    with mock_aws():
        fake_dynamodb.create_table("orders")
        assert boto3.client("dynamodb").list_tables()["TableNames"] == ["orders"]
        boto3.client("sqs").create_queue(QueueName="jobs")
        assert len(boto3.client("sqs").list_queues()["QueueUrls"]) == 1


def test_a_moto_suite_passes():
    with register() as retries, mock_aws():
        table = boto3.resource("dynamodb").create_table(
            TableName="orders",
            KeySchema=[{"AttributeName": "pk", "KeyType": "HASH"}],
            AttributeDefinitions=[{"AttributeName": "pk", "AttributeType": "S"}],
            BillingMode="PAY_PER_REQUEST",
        )
        with table.batch_writer() as batch:
            for number in range(30):
                batch.put_item({"pk": str(number)})
        with pytest.raises(table.meta.client.exceptions.ConditionalCheckFailedException):
            table.put_item(Item={"pk": "0"}, ConditionExpression="attribute_not_exists(pk)")
        assert table.scan()["Count"] == 30
        assert retries.stats().total[:2] == (5, 5)


def test_a_stubber_suite_sees_exactly_what_it_stubbed(db):
    client, requests = db.client(), {"orders": [{"PutRequest": {"Item": ITEM}}]}
    with register(), Stubber(client) as stubber:
        stubber.add_client_error("put_item", "ProvisionedThroughputExceededException", "slow down")
        stubber.add_response("batch_write_item", {"UnprocessedItems": requests}, {"RequestItems": requests})
        with pytest.raises(ClientError, match=r"slow down$"):
            client.put_item(TableName="orders", Item=ITEM)
        assert client.batch_write_item(RequestItems=requests) == {"UnprocessedItems": requests}
        stubber.assert_no_pending_responses()
    assert db.requests == []


@pytest.mark.parametrize(("frozen", "patched"), [(True, False), (False, True), (True, True)])
def test_throttles_end_when_time_is_frozen_or_sleep_is_patched(frozen, patched):
    # With a real sleep, the deadline is real time too.
    settings = {} if patched else {"deadline": 0.3, "base_delay": 0.001}
    with (
        FakeDynamoDB() as db,
        register(**settings),
        freeze_time("2020-01-01") if frozen else nullcontext(),
        mock.patch.object(time, "sleep") if patched else nullcontext(),
    ):
        db.create_table("orders")
        client = db.client()
        db.throttle(times=2)
        client.put_item(TableName="orders", Item=ITEM)
        db.throttle(times=1000)
        with pytest.raises(client.exceptions.ProvisionedThroughputExceededException) as caught:
            client.put_item(TableName="orders", Item=ITEM)
        assert explain(caught.value).attempts < 1000


def test_a_mock_on_the_endpoints_class_gets_botocores_own_arguments(db):
    client = db.client()
    register(client)
    client.list_tables()
    with mock.patch("botocore.endpoint.Endpoint.make_request", return_value=(mock.Mock(status_code=200), {})) as sent:
        client.list_tables()
    assert [type(each).__name__ for each in sent.call_args.args] == ["OperationModel", "dict"]


class Order(Model):
    """Keeps its client from one test to the next."""

    Meta = type("Meta", (), {"table_name": "orders", "region": "us-east-1"})
    pk = UnicodeAttribute(hash_key=True)


@pytest.mark.parametrize("name", ["first", "second"])
def test_a_pynamodb_model_reaches_each_tests_fake(fake_dynamodb, name):
    fake_dynamodb.create_table("orders")
    Order(name).save()
    assert fake_dynamodb.items("orders") == [{"pk": name}]

"""A silent read gets a second copy. A request that hangs never ends, so a call that ends was answered by the other."""

import gc
import logging
import os
import subprocess
import sys
import threading
import time
from contextlib import ExitStack

import network
import pytest
from botocore.exceptions import ClientError, ReadTimeoutError

from dynamo_retry import clock, override

SOON = "30ms"
WHERE = {"KeyConditionExpression": "pk = :a", "ExpressionAttributeValues": {":a": {"S": "a"}}}
SELECT = {"Statement": "SELECT * FROM orders WHERE pk = 'a'"}


def get(name="a"):
    return {"TableName": "orders", "Key": {"pk": {"S": name}}}


def hedges(response):
    notes = response["ResponseMetadata"].get("DynamoRetry", {})
    return notes.get("Hedges", 0), notes.get("HedgesWon", 0)


@pytest.fixture
def server(server):
    table = server.resource().Table("orders")
    for name in "abcdefgh":
        table.put_item(Item={"pk": name})
    table.meta.client.close()
    server.requests.clear()
    return server


READS = {
    "get_item": get(),
    "query": {"TableName": "orders", **WHERE},
    "scan": {"TableName": "orders"},
    "batch_get_item": {"RequestItems": {"orders": {"Keys": [get()["Key"]]}}},
    "transact_get_items": {"TransactItems": [{"Get": get()}]},
    "execute_statement": SELECT,
    "batch_execute_statement": {"Statements": [SELECT]},
    "describe_table": {"TableName": "orders"},
    "list_tables": {},
}


@pytest.mark.parametrize("operation", READS)
def test_every_read_is_answered_by_its_copy(server, either, operation):
    client = either(hedge=SOON)
    server.hang()
    response = getattr(client, operation)(**READS[operation])
    assert hedges(response) == (1, 1)
    assert server.requests[0].body == server.requests[1].body
    assert (client.retries.stats().total.hedges, client.retries.stats().total.hedges_won) == (1, 1)
    stock = getattr(server.client(), operation)(**READS[operation])
    assert response | {"ResponseMetadata": None} == stock | {"ResponseMetadata": None}


def test_a_streams_first_read_is_copied_before_anything_is_known(server, either):
    client = either(service="dynamodbstreams")
    server.hang()
    server.reply(200, b'{"ShardIterator": "next"}')
    response = client.get_shard_iterator(StreamArn="a" * 40, ShardId="s" * 30, ShardIteratorType="LATEST")
    assert (response["ShardIterator"], hedges(response)) == ("next", (1, 1))


@pytest.mark.parametrize(
    ("operation", "write"),
    [
        ("put_item", {"TableName": "orders", "Item": get()["Key"]}),
        ("execute_statement", {"Statement": "DELETE FROM orders WHERE pk = 'a'"}),
        ("batch_write_item", {"RequestItems": {"orders": [{"DeleteRequest": {"Key": get()["Key"]}}]}}),
    ],
)
def test_a_write_is_never_copied(server, either, operation, write):
    client = either(hedge="1ms")
    server.delay(0.1)
    getattr(client, operation)(**write)
    assert len(server.requests) == 1


@pytest.mark.parametrize("settings", [{"hedge": " Off "}, {"max_attempts": 1}, {"enabled": "observe", "hedge": "1ms"}])
def test_what_switches_it_off(server, either, settings):
    client = either(**settings)
    for _ in range(10):
        client.get_item(**get())
    server.delay(0.2)
    assert hedges(client.get_item(**get())) == (0, 0)
    assert len(server.requests) == 11


@pytest.mark.parametrize(("secure", "proxied"), [(True, False), (False, True), (True, True)])
@pytest.mark.parametrize("winner", ["copy", "first"])
def test_over_tls_and_through_a_proxy(server, either, secure, proxied, winner):
    with ExitStack() as stack:
        url, verify = stack.enter_context(network.tls(server.endpoint_url)) if secure else (server.endpoint_url, False)
        proxies = dict.fromkeys(["http", "https"], stack.enter_context(network.proxy(url))) if proxied else {}
        client = either(url, verify=verify, config={"proxies": proxies}, hedge="0.25s")  # or a copy may overtake
        if winner == "first":
            server.delay(0.7)
        server.hang()
        assert hedges(client.get_item(**get("a"))) == (1, winner == "copy")
        server.heal()
        assert client.get_item(**get("b"))["Item"] == get("b")["Key"]


def test_a_full_pool_of_hung_reads(server, either, caplog):
    client = either(config={"max_pool_connections": 4}, hedge="0.3s")
    server.hang(times=4)
    responses = client.together("get_item", map(get, "abcd"))
    assert [each["Item"]["pk"]["S"] for each in responses] == list("abcd")
    assert [each for each in caplog.records if each.levelno >= logging.WARNING] == []


@pytest.mark.parametrize("loser", ["first", "copy"])
def test_a_losers_reply_never_reaches_a_later_call(server, either, loser):
    client = either(config={"max_pool_connections": 1}, hedge=SOON)
    for seconds in (0.25,) if loser == "first" else (0.15, 0.25):
        server.delay(seconds)
    client.get_item(**get("a"))
    with override(hedge="off"):
        for name in "bcdefgh":
            server.delay(0.05)
            assert client.get_item(**get(name))["Item"] == get(name)["Key"]


COPY_FAULTS = {
    "throttle": lambda db: db.throttle(),
    "500": lambda db: db.fail(),
    "permanent": lambda db: db.fail("AccessDeniedException"),
    "reset": lambda db: db.reset(),
    "checksum": lambda db: db.corrupt("checksum"),
    "cut-off": lambda db: db.corrupt("cut-off"),
    "html": lambda db: db.corrupt("html"),
}


@pytest.mark.parametrize("fault", COPY_FAULTS)
def test_a_copy_that_fails_does_not_fail_the_call(server, either, fault):
    client = either(hedge=SOON, max_attempts=1)
    server.delay(0.3)
    COPY_FAULTS[fault](server)
    response = client.get_item(**get())
    assert (response["Item"], hedges(response)) == (get()["Key"], (1, 0))


def test_a_first_attempts_own_error_is_the_answer(server, either):
    client = either(hedge=SOON)
    server.delay(0.2)
    server.hang()
    with pytest.raises(ClientError, match="ResourceNotFoundException"):
        client.get_item(**get() | {"TableName": "missing"})


def test_two_silent_copies_end_at_the_deadline(server, either):
    client = either(hedge=SOON, deadline="0.3s")
    server.hang(times=None)
    with pytest.raises(ReadTimeoutError):
        client.get_item(**get())
    assert len(server.requests) == 2


def test_two_silent_copies_end_at_the_clients_own_timeout(server, either):
    client = either(hedge=SOON, config={"read_timeout": 0.2}, max_attempts=1)
    server.hang(times=None)
    with pytest.raises(ReadTimeoutError):
        client.get_item(**get())


@pytest.mark.skipif(sys.platform != "linux", reason="counts what /proc lists")
def test_no_socket_or_thread_is_left(server, either):
    def own_threads():
        return [each for each in threading.enumerate() if each.name != "fake-dynamodb"]

    def race():
        server.hang()
        client.get_item(**get())
        server.delay(0.06)
        server.hang()
        client.get_item(**get())
        server.heal()

    client = either(hedge="15ms")
    with override(hedge="off"):
        client.get_item(**get())
    gc.collect()
    gc.disable()  # a socket must not have to wait for the collector
    try:
        files, threads = len(os.listdir("/proc/self/fd")), own_threads()
        race()
        race()
        with override(hedge="off"):
            client.get_item(**get())
        for _ in range(500):  # the server's threads close their ends
            if len(os.listdir("/proc/self/fd")) <= files:
                break
            time.sleep(0.01)
        assert (len(os.listdir("/proc/self/fd")), own_threads()) == (files, threads)
    finally:
        gc.enable()


def test_a_service_that_is_slow_for_all_gets_few_copies(server, either):
    client = either(hedge="1ms")
    server.latency = 0.004
    for _ in range(200):
        client.get_item(**get())
    assert 0 < len(server.requests) - 200 <= 10 + 0.05 * 200


def test_the_delay_is_learned_for_each_table_and_operation(server, either):
    client = either()
    for _ in range(30):
        client.get_item(**get())
    server.delay(0.5, operation="Query")
    assert hedges(client.query(**READS["query"])) == (0, 0)
    server.delay(0.9)
    assert hedges(client.get_item(**get())) == (1, 1)


def test_no_copy_goes_beyond_a_limit_and_each_is_charged(server, either):
    client, read = either(hedge=SOON, limits="orders:read=2"), get() | {"ConsistentRead": True}
    server.hang()
    assert hedges(client.get_item(**read)) == (1, 1)
    start = clock.now()
    with override(hedge="off"):
        client.get_item(**read)
    assert clock.now() - start > 0.25  # both units of the first second were spent


def test_no_copy_goes_to_a_table_that_is_paced(server, either):
    client = either(hedge="off")
    server.capacity("orders", read=5)
    for name in "abcdefgh" * 20:
        client.get_item(**get(name), ConsistentRead=True)
        if client.retries.stats().paces:
            break
    server.capacity("orders")
    server.delay(0.15)
    with override(hedge=SOON):
        assert hedges(client.get_item(**get())) == (0, 0)


GEVENT = """
from gevent import monkey, joinall, spawn, sleep
monkey.patch_all()
import boto3, dynamo_retry
client, ticks = boto3.client("dynamodb"), []
dynamo_retry.register(client, hedge="0.2s")
spawn(lambda: [(ticks.append(1), sleep(0.01)) for _ in range(1000)])
reads = [spawn(client.get_item, TableName="orders", Key={"pk": {"S": name}}) for name in "abc"]
joinall(reads, raise_error=True)
print(*(read.value["Item"]["pk"]["S"] for read in reads), len(ticks) > 3)
"""


def test_under_gevent(server):
    pytest.importorskip("gevent")
    server.hang(times=3)
    done = subprocess.run(
        [sys.executable, "-c", GEVENT], env=os.environ | server.environ, capture_output=True, text=True, timeout=60
    )
    assert done.stdout == "a b c True\n", done.stderr

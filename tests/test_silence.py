"""A dead connection is told from a slow service, a slow link and a process that was stopped. Times are scaled down."""

import asyncio
import os
import signal
import subprocess
import sys
import time

import network
import pytest
from botocore.awsrequest import AWSRequest
from botocore.exceptions import HTTPClientError, ReadTimeoutError
from stacks import connected

from dynamo_retry import clock, override
from dynamo_retry.hooks import silence

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux says what the peer has acknowledged")

KEY = {"pk": {"S": "a"}}
GET = {"TableName": "orders", "Key": KEY}
ADD = GET | {"UpdateExpression": "ADD n :one", "ExpressionAttributeValues": {":one": {"N": "1"}}}
DEAD = 0.3


def put(value):
    return {"TableName": "orders", "Item": KEY | {"v": {"S": value}}}


def connections(server):
    return [request.connection for request in server.requests]


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(silence, "DEAD_SECONDS", DEAD)
    monkeypatch.setattr(silence, "_CHECK_EVERY", 0.05)


@pytest.mark.parametrize("hedge", ["20ms", "off"])
def test_a_read_leaves_a_connection_that_loses_every_packet(server, either, hedge):
    client = either(hedge="off")
    client.put_item(**put("old"))
    server.drop_packets(600)
    with override(hedge=hedge):
        assert client.get_item(**GET)["Item"] == put("old")["Item"]
    assert connections(server) == [1, 2]


@pytest.mark.parametrize("size", [1, 300_000])
def test_a_put_leaves_it_too_and_never_lands_late(server, either, size):
    client = either()
    client.delete_item(**GET)
    server.drop_packets(0.6)
    client.put_item(**put("o" * size))
    client.put_item(**put("new"))
    time.sleep(1.3)  # past the kernel's next two retransmissions
    assert server.items("orders") == [{"pk": "a", "v": "new"}]
    assert connections(server) == [1, 2, 2]


def test_a_counter_waits_for_the_network_to_heal_and_counts_once(server, either):
    client = either()
    client.delete_item(**GET)
    server.drop_packets(0.5)
    client.update_item(**ADD)
    assert server.items("orders") == [{"pk": "a", "n": 1}]
    assert connections(server) == [1, 1]


@pytest.mark.parametrize("limit", [{"deadline": "0.25s"}, {"config": {"read_timeout": 0.1}, "max_attempts": 1}])
def test_a_write_that_was_given_up_on_is_not_delivered_later(server, either, limit):
    client = either(**limit)
    with override(deadline="1m"):
        client.delete_item(**GET)
    server.drop_packets(0.3)
    with pytest.raises(ReadTimeoutError):
        client.put_item(**put("old"))
    time.sleep(0.8)
    assert server.items("orders") == []


def test_a_slow_service_is_no_dead_connection(server, either):
    client = either()
    server.stall(3 * DEAD)
    client.put_item(**put("slow"))
    assert len(server.requests) == 1


def test_a_large_put_crosses_a_slow_link_once(server, either):
    with network.slow_link(server.endpoint_url, 400_000) as url:
        either(url).put_item(**put("x" * 390_000))
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    ("operation", "request_"),
    [
        ("get_item", GET),
        ("put_item", put("v")),
        ("batch_write_item", {"RequestItems": {"orders": [{"PutRequest": {"Item": KEY}}]}}),
    ],
)
def test_no_call_uses_a_connection_that_sat_idle_for_minutes(server, either, operation, request_):
    client = either(hedge="off")
    client.delete_item(**GET)
    server.drop_packets(600)
    clock.sleep(350)
    assert "DynamoRetry" not in getattr(client, operation)(**request_)["ResponseMetadata"]


STOPPED = """
import asyncio, sys, dynamo_retry
put = {"TableName": "orders", "Item": {"pk": {"S": "a"}}, "ReturnValues": "ALL_OLD"}
dynamo_retry.register(deadline=sys.argv[2])
if sys.argv[1] == "sync":
    import boto3
    reply = boto3.client("dynamodb").put_item(**put)
else:
    from aiobotocore.session import get_session
    async def main():
        async with get_session().create_client("dynamodb") as client:
            return await client.put_item(**put)
    reply = asyncio.run(main())
print(len(reply["Attributes"]["v"]["S"]))
"""


@pytest.mark.parametrize("stack", ["sync", "async"])
@pytest.mark.parametrize("deadline", ["auto", "0.7s"])
def test_a_reply_that_arrived_while_the_process_was_stopped_is_read(server, stack, deadline):
    pytest.importorskip("boto3" if stack == "sync" else "aiobotocore")
    server.client().put_item(**put("x" * 50_000))
    server.delay(0.2)
    command = [sys.executable, "-c", STOPPED, stack, deadline]
    with subprocess.Popen(command, env=os.environ | server.environ, stdout=subprocess.PIPE, text=True) as child:
        while len(server.requests) < 2 and child.poll() is None:
            time.sleep(0.005)
        child.send_signal(signal.SIGSTOP)
        time.sleep(1)
        child.send_signal(signal.SIGCONT)
        assert child.communicate(timeout=30)[0] == "50000\n"


def test_a_gather_that_queues_for_longer_than_the_default_deadline_loses_nothing(server):
    with connected("async", server.endpoint_url, config={"max_pool_connections": 2}) as client:

        async def one(number):
            await client.client.put_item(TableName="orders", Item={"pk": {"S": str(number)}})
            clock.sleep(1)  # for those that are still waiting for a connection

        async def gather():
            await asyncio.gather(*map(one, range(100)))

        client.run(gather())
    assert len(server.items("orders")) == len(server.requests) == 100


def test_a_tunnel_that_is_refused_leaves_no_doubt(server, either):
    with network.tls(server.endpoint_url) as (url, verify), network.proxy(url, refusals=1) as proxy:
        either(url, verify=verify, config={"proxies": {"https": proxy}}).update_item(**ADD)
    assert server.items("orders") == [{"pk": "a", "n": 1}]


@pytest.mark.parametrize("blocked", [0.5, 0.8])
def test_a_reply_that_arrived_while_the_event_loop_was_blocked_is_read(server, blocked):
    async def count():
        asyncio.get_running_loop().call_later(0.05, time.sleep, blocked)
        with override(deadline=0.5):
            return await client.client.update_item(**ADD)

    with connected("async", server.endpoint_url) as client:
        client.get_item(**GET)
        server.delay(0.1)
        assert client.run(count())["ResponseMetadata"]["RetryAttempts"] == 0


@pytest.mark.skipif(not hasattr(AWSRequest(url="http://a").prepare(), "context"), reason="needs botocore 1.43.68")
def test_the_attempt_timeout_limits_silence_and_not_a_reply_that_keeps_coming(server, either):
    server.corrupt("drip")
    assert either(attempt_timeout="0.6s").update_item(**ADD, ReturnValues="ALL_NEW")["Attributes"]["n"] == {"N": "1"}


@pytest.mark.parametrize("hedge", ["20ms", "off"])
def test_a_jobs_alarm_ends_a_legacy_clients_call_as_it_does_under_stock(server, hedge):
    class JobTimeout(Exception):
        pass

    def ring(*_):
        raise JobTimeout

    before = signal.signal(signal.SIGALRM, ring)
    try:
        with connected("sync", server.endpoint_url, config={"retries": {"mode": "legacy"}}, hedge=hedge) as client:
            client.delete_item(**GET)
            server.hang(times=2)
            signal.setitimer(signal.ITIMER_REAL, 0.2)
            with pytest.raises(HTTPClientError) as caught:
                client.get_item(**GET)
    finally:
        signal.signal(signal.SIGALRM, before)
    assert isinstance(caught.value.kwargs["error"], JobTimeout)

"""Faults on real sockets, where timeouts take real time. A fault that lasts for ever shows that a call ends."""

import gzip
import time
import zlib

import network
import pytest
from botocore import exceptions as boto
from botocore.awsrequest import AWSHTTPConnectionPool, AWSRequest
from botocore.config import Config

from dynamo_retry import DeadlineExceeded, OutcomeUnknown, clock, deadline, explain, register

KEY = {"pk": {"S": "a"}}
ITEM = {**KEY, "n": {"N": "0"}, "note": {"S": "long enough to drip for two seconds"}}
ITEM_REPLY = b'{"Item": {"pk": {"S": "a"}}}'
PAGE = b"<html><body>Bad Gateway</body></html>"


def read(client):
    return client.get_item(TableName="orders", Key=KEY)


def put(client):
    return client.put_item(TableName="orders", Item=ITEM)


def count(client):
    one = {":one": {"N": "1"}}
    return client.update_item(
        TableName="orders",
        Key=KEY,
        UpdateExpression="ADD n :one",
        ExpressionAttributeValues=one,
        ReturnValues="ALL_NEW",
    )


def connect(server, config=None, endpoint_url=None, **settings):
    client = server.client(config=config, endpoint_url=endpoint_url or server.endpoint_url)
    register(client, **{"hedge": "off"} | settings)  # a busy machine must not add attempts
    return client


@pytest.fixture
def server(server):
    put(server.client())
    server.requests.clear()
    return server


def stored_count(server):
    return server.items("orders")[0]["n"]


# name: (the fault, whether the request is applied, the errors that it may end in)
CLOSED = (boto.ConnectionClosedError, boto.ResponseStreamingError, boto.HTTPClientError)
FAULTS = {
    "reset before": (lambda db, **when: db.reset(**when), False, CLOSED),
    "reset after": (lambda db, **when: db.lose_reply(**when), True, CLOSED),
    "cut off": (
        lambda db, **when: db.corrupt("cut-off", **when),
        True,
        (*CLOSED, boto.ChecksumError),
    ),  # some releases ignore the length
    "half the JSON": (lambda db, **when: db.reply(200, ITEM_REPLY[:9], **when), False, boto.HTTPClientError),
    "empty": (lambda db, **when: db.reply(200, b"", **when), False, boto.HTTPClientError),
    "half the gzip": (lambda db, **when: db.reply(200, gzip.compress(b"{}")[:9], **when), False, boto.HTTPClientError),
    "HTML": (lambda db, **when: db.corrupt("html", **when), True, boto.HTTPClientError),
    "HTML 502": (lambda db, **when: db.reply(502, PAGE, **when), False, boto.ClientError),
    "wrong checksum": (lambda db, **when: db.corrupt("checksum", **when), True, boto.ChecksumError),
    "odd checksum": (lambda db, **when: db.corrupt("bad-checksum-header", **when), True, boto.ChecksumError),
}
each_fault = pytest.mark.parametrize(("fault", "applied", "error"), FAULTS.values(), ids=FAULTS)


@each_fault
def test_a_read_outlives_one_bad_reply_and_never_returns_one(server, fault, applied, error):
    client = connect(server, max_attempts=3)
    fault(server)
    assert read(client)["Item"] == ITEM
    fault(server, times=None)
    with pytest.raises(error) as caught:
        read(client)
    assert (explain(caught.value).kind, explain(caught.value).attempts, len(server.requests)) == ("transient", 3, 5)


@each_fault
def test_a_counter_is_not_resent_after_a_bad_reply(server, fault, applied, error):
    fault(server)
    with pytest.raises(OutcomeUnknown) as caught:
        count(connect(server))
    assert isinstance(caught.value.__cause__, error)
    assert (len(server.requests), stored_count(server)) == (1, applied)


def test_a_gzipped_reply_is_read(server):
    client = connect(server)
    server.corrupt("gzip", times=2)
    assert count(client)["Attributes"]["n"] == read(client)["Item"]["n"] == {"N": "1"}
    server.reply(200, gzip.compress(ITEM_REPLY), {"x-amz-crc32": zlib.crc32(ITEM_REPLY)})  # by a proxy
    assert read(client)["Item"] == KEY
    assert len(server.requests) == 3


@pytest.mark.parametrize("call", [read, count])
def test_a_proxys_refusal_is_an_error_that_quotes_it(server, call):
    server.reply(403, b"<html>Blocked by policy</html>")
    with pytest.raises(boto.ClientError, match=r"403.*Blocked by policy"):
        call(connect(server))
    assert len(server.requests) == 1


@pytest.mark.parametrize(("call", "error"), [(read, boto.ReadTimeoutError), (count, OutcomeUnknown)])
@pytest.mark.parametrize(
    "fault",
    [lambda db: db.hang(times=None), lambda db: db.corrupt("drip", times=None)],  # a drip would succeed after 2 s
    ids=["hang", "drip"],
)
def test_a_slow_reply_ends_at_the_deadline(server, fault, call, error):
    client = connect(server, Config(read_timeout=600), attempt_timeout="auto")
    read(client)
    fault(server)
    with pytest.raises(error), deadline(0.6):
        call(client)
    server.heal()
    assert read(client)["Item"]["pk"] == KEY["pk"]  # the rest of that reply is not taken for this one


@pytest.mark.parametrize("call", [read, count])
@pytest.mark.parametrize(
    ("endpoint", "error", "kind", "attempts"),
    [
        (network.refusing, boto.EndpointConnectionError, "unreachable", 4),
        (network.full_backlog, boto.ConnectTimeoutError, "unreachable", 4),
        (network.silent, boto.ReadTimeoutError, "unreachable", 4),
        (network.self_signed, boto.SSLError, "permanent", 1),
    ],
)
@pytest.mark.usefixtures("standard_mode")
def test_a_request_that_found_no_connection_is_not_in_doubt(server, call, endpoint, error, kind, attempts):
    config = Config(connect_timeout=0.05) if kind == "unreachable" else None
    with endpoint() as url, pytest.raises(error) as caught:
        call(connect(server, config, url))
    diagnosis = explain(caught.value)
    assert (diagnosis.kind, diagnosis.attempts, diagnosis.outcome_unknown) == (kind, attempts, False)


@pytest.mark.parametrize(
    ("endpoint", "error"), [(network.full_backlog, boto.ConnectTimeoutError), (network.silent, boto.ReadTimeoutError)]
)
def test_connecting_ends_at_the_deadline(server, endpoint, error):
    with endpoint() as url:
        client = connect(server, Config(connect_timeout=600, read_timeout=600), url, attempt_timeout="auto")
        with pytest.raises(error), deadline(0.6):
            count(client)


def test_a_tunnel_that_never_opens_leaves_no_doubt(server):
    with network.silent() as url:
        config = Config(connect_timeout=0.05, proxies={"https": url.replace("https", "http")})
        with pytest.raises((boto.ReadTimeoutError, boto.ProxyConnectionError)) as caught:
            count(connect(server, config, url))
    assert explain(caught.value).kind == "unreachable"


def test_a_counter_is_resent_to_an_endpoint_that_went_away(server):
    client = connect(server)
    read(client)
    server.close()
    clock.sleep(60)
    with pytest.raises(boto.EndpointConnectionError) as caught:
        count(client)
    assert explain(caught.value).attempts > 4
    assert explain(caught.value).retryable


@pytest.mark.parametrize(
    ("call", "idle", "mode", "fresh"),
    [
        (count, 0, "raise", False),
        (count, 60, "raise", True),
        (read, 60, "strict", False),
        (put, 60, "raise", False),
        (put, 60, "strict", True),
    ],
)
def test_a_write_that_cannot_be_resent_avoids_an_idle_connection(server, call, idle, mode, fresh):
    client = connect(server, unsafe_writes=mode)
    read(client)
    clock.sleep(idle)
    call(client)
    assert (server.requests[0].connection != server.requests[-1].connection) == fresh


def test_a_suspended_machine_counts_as_idle(server, monkeypatch):
    client, wall = connect(server), time.time
    read(client)
    monkeypatch.setattr(time, "time", lambda: wall() + 60)
    count(client)
    assert server.requests[0].connection != server.requests[-1].connection


def test_slow_credentials_do_not_put_a_write_in_doubt(server):
    client = connect(server)
    client.meta.events.register("before-sign", lambda **_: clock.sleep(30))  # someone types an MFA code
    count(client)
    with pytest.raises(DeadlineExceeded), deadline(20):
        count(client)
    assert (len(server.requests), stored_count(server)) == (1, 1)


def test_a_retry_that_is_signed_too_late_leaves_the_services_error(server):
    client = connect(server)
    client.meta.events.register("before-sign", lambda **_: clock.sleep(30))
    server.throttle()
    with pytest.raises(client.exceptions.ProvisionedThroughputExceededException), deadline(50):
        count(client)
    assert len(server.requests) == 1


def test_unregistering_gives_the_sockets_back(server):
    client = server.client()
    with register(client, attempt_timeout="50ms"):
        read(client)
    clock.sleep(60)
    server.delay(0.2)
    with deadline(0.01):
        count(client)
    assert stored_count(server) == 1
    assert server.requests[-1].connection == server.requests[-2].connection


def test_a_connection_class_that_a_recorder_swaps_in_is_used(server, monkeypatch):
    client, used = connect(server), []
    count(client)
    stock = AWSHTTPConnectionPool.ConnectionCls

    def recorder(name):
        class Recorder:
            """Like vcrpy's, it wraps a connection and is none."""

            def __init__(self, **kwargs):
                used.append(name)
                self.real = stock(**kwargs)

            def __getattr__(self, attribute):
                return getattr(self.real, attribute)

        return Recorder

    for name in "ab":
        monkeypatch.setattr(AWSHTTPConnectionPool, "ConnectionCls", recorder(name))
        client.close()
        count(client)
    assert used == ["a", "b"]


@pytest.mark.skipif(not hasattr(AWSRequest(url="http://a").prepare(), "context"), reason="needs botocore 1.43.68")
def test_a_handler_can_lengthen_the_read_timeout(server):
    client = connect(server, Config(read_timeout=0.05))
    client.meta.events.register("request-created", lambda request, **_: request.context.update(read_timeout=30))
    server.delay(0.2)
    assert count(client)["ResponseMetadata"]["RetryAttempts"] == 0

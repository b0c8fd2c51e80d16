"""aiobotocore and aioboto3, over real sockets."""

import asyncio
import gc
import weakref
from contextlib import asynccontextmanager

import network
import pytest
from botocore import exceptions as boto

from dynamo_retry import (
    BatchIncomplete,
    DeadlineExceeded,
    OutcomeUnknown,
    clock,
    deadline,
    explain,
    override,
    register,
)
from dynamo_retry.testing import FakeDynamoDB

pytest.importorskip("aiobotocore")

from aiobotocore.config import AioConfig
from aiobotocore.httpsession import AIOHTTPSession
from aiobotocore.session import get_session

from dynamo_retry.hooks import aio_sending, wire

KEY = {"pk": {"S": "a"}}
PUTS = {"orders": [{"PutRequest": {"Item": {"pk": {"S": key}}}} for key in "abcde"]}
SESSION = get_session()  # loading the service's model is most of a test's cost


def read(client):
    return client.get_item(TableName="orders", Key=KEY)


def count(client, key="a", **more):
    one = {":one": {"N": "1"}}
    return client.update_item(
        TableName="orders", Key={"pk": {"S": key}}, UpdateExpression="ADD n :one", ExpressionAttributeValues=one, **more
    )


def codes(response):
    return [attempt["Code"] for attempt in response["ResponseMetadata"]["DynamoRetry"]["Attempts"]]


def make_client(url, session=SESSION, **config):
    verify = url.startswith("https")  # or else every client reads the CA bundle
    return session.create_client("dynamodb", endpoint_url=url, verify=verify, config=AioConfig(proxies={}, **config))


@asynccontextmanager
async def connect(url, **config):
    async with make_client(url, **config) as client:
        with register(client, hedge="off") as client.retries:  # a busy machine must not add attempts
            yield client


def run(url, scenario, **config):
    async def main():
        async with connect(url, **config) as client:
            return await scenario(client)

    return asyncio.run(main())


async def until(condition):
    for _ in range(6000):
        if condition():
            return
        await asyncio.sleep(0.005)
    raise AssertionError("it never happened")


class OtherSession:
    """An `http_session_cls` of which the plugin knows nothing."""

    def __init__(self, *args, **kwargs):
        self.inner = AIOHTTPSession(*args, **kwargs)

    async def __aenter__(self):
        await self.inner.__aenter__()

    async def __aexit__(self, *error):
        await self.inner.__aexit__(*error)

    async def send(self, request):
        return await self.inner.send(request)


def httpx_backend():
    pytest.importorskip("httpx")
    return {"http_session_cls": pytest.importorskip("aiobotocore.httpxsession").HttpxSession}


@pytest.fixture(params=["aiohttp", "httpx", "other"])
def backend(request):
    choices = {"aiohttp": dict, "httpx": httpx_backend, "other": lambda: {"http_session_cls": OtherSession}}
    return choices[request.param]()


@pytest.fixture
def real_server():
    """Waits take real time, since skipped ones would add up across tasks."""
    with FakeDynamoDB(http=True) as fake:
        fake.create_table("orders")
        yield fake


@pytest.mark.parametrize("target", ["session", "process"])
def test_earlier_and_later_clients_are_reached(server, target):
    async def main():
        async with make_client(server.endpoint_url) as earlier:
            with register(SESSION if target == "session" else None) as retries:
                async with make_client(server.endpoint_url) as later:
                    await read(earlier)
                    await read(later)
        return retries.stats().total.calls

    assert asyncio.run(main()) == 2


def test_a_client_that_was_not_entered_gets_a_hint(server):
    context = make_client(server.endpoint_url)
    with pytest.raises(TypeError, match="async with"):
        register(context)
    context._coro.close()


def test_a_healthy_response_is_stocks(server, backend):
    assert "DynamoRetry" not in run(server.endpoint_url, read, **backend)["ResponseMetadata"]


@pytest.mark.parametrize("mode", ["legacy", "standard", "adaptive"])
def test_throttles_are_retried_and_explained(server, mode):
    async def scenario(client):
        server.throttle(times=4)
        assert explain(await count(client)).attempts == 5
        server.throttle(times=None)
        with pytest.raises(client.exceptions.ProvisionedThroughputExceededException) as caught:
            await read(client)
        assert explain(caught.value).reasons[0].reason == "TableReadProvisionedThroughputExceeded"
        assert "TableReadProvisionedThroughputExceeded" in str(caught.value)

    run(server.endpoint_url, scenario, retries={"mode": mode})
    assert server.items("orders") == [{"pk": "a", "n": 1}]


def test_batches_finish(server, backend):
    async def scenario(client):
        server.partial(2, times=2)
        assert (await client.batch_write_item(RequestItems=PUTS))["UnprocessedItems"] == {}
        server.partial(2, times=2)
        keys = [put["PutRequest"]["Item"] for put in PUTS["orders"]]
        assert len((await client.batch_get_item(RequestItems={"orders": {"Keys": keys}}))["Responses"]["orders"]) == 5

    run(server.endpoint_url, scenario, **backend)


@pytest.mark.parametrize("mode", ["standard", "adaptive"])
def test_a_batch_that_ends_in_connection_errors_keeps_its_remainder(server, backend, mode):
    async def write(client, **settings):
        server.heal()
        server.partial(2)
        server.reset(times=None)
        with override(max_attempts=2, **settings):
            return await client.batch_write_item(RequestItems=PUTS)

    async def scenario(client):
        with pytest.raises(BatchIncomplete) as caught:
            await write(client)
        response = await write(client, complete_batches="best_effort")
        assert caught.value.unprocessed == response["UnprocessedItems"] == {"orders": PUTS["orders"][2:]}

    run(server.endpoint_url, scenario, retries={"mode": mode}, **backend)


def test_a_bad_reply_is_retried_for_a_read_and_unknown_for_a_counter(server, backend):
    async def scenario(client):
        faults = [server.lose_reply, *(lambda how=how: server.corrupt(how) for how in ("checksum", "cut-off", "html"))]
        for n, fault in enumerate(faults, 1):
            fault()
            with pytest.raises(OutcomeUnknown):
                await count(client)
            fault()
            assert (await read(client))["Item"]["n"] == {"N": str(n)}

    run(server.endpoint_url, scenario, **backend)


def test_transact_counts_exactly_once(server):
    async def scenario(client):
        server.lose_reply()
        with override(unsafe_writes="transact"):
            await count(client)
            with pytest.raises(client.exceptions.ConditionalCheckFailedException):
                await count(client, ConditionExpression="attribute_not_exists(n)")

    run(server.endpoint_url, scenario)
    assert server.items("orders") == [{"pk": "a", "n": 1}]


@pytest.mark.parametrize(
    ("endpoint", "error", "attempts"),
    [
        (network.refusing, boto.EndpointConnectionError, 4),
        (network.full_backlog, boto.ConnectTimeoutError, 4),
        (network.silent, boto.ConnectTimeoutError, 4),
        (network.self_signed, boto.SSLError, 1),
    ],
)
@pytest.mark.usefixtures("standard_mode")
def test_a_write_that_found_no_connection_is_not_in_doubt(instant_retries, endpoint, error, attempts):
    with endpoint() as url, pytest.raises(error) as caught:
        run(url, count, connect_timeout=0.05 if error is boto.ConnectTimeoutError else 60)
    assert (explain(caught.value).attempts, explain(caught.value).outcome_unknown) == (attempts, False)


def test_a_hung_read_is_answered_by_a_copy(server, backend):
    async def scenario(client):
        server.hang()
        with override(hedge="20ms"):
            notes = (await read(client))["ResponseMetadata"]["DynamoRetry"]
        assert (notes["Sent"], notes["Hedges"], notes["HedgesWon"]) == (1, 1, 1)
        assert asyncio.all_tasks() == {asyncio.current_task()}

    run(server.endpoint_url, scenario, **backend)


def test_an_attempt_timeout_acts_as_a_read_timeout(server, backend):
    async def scenario(client):
        server.hang()
        with override(attempt_timeout="200ms"):
            assert codes(await read(client))[0] == "ReadTimeoutError"

    run(server.endpoint_url, scenario, **backend)


@pytest.mark.parametrize("fault", ["hang", "drip"])
def test_a_slow_reply_ends_at_the_deadline(server, backend, fault):
    async def scenario(client):
        await count(client)
        server.hang(times=None) if fault == "hang" else server.corrupt("drip", times=None)
        with deadline(0.6):
            calls = read(client), count(client, ReturnValues="ALL_NEW")
            errors = await asyncio.gather(*calls, return_exceptions=True)
        assert [type(error) for error in errors] == [boto.ReadTimeoutError, OutcomeUnknown]

    run(server.endpoint_url, scenario, read_timeout=600, **backend)


def test_a_block_holds_for_its_own_task_only(server):
    @deadline(0)
    async def late(client):
        await asyncio.sleep(0)
        await read(client)

    async def impatient(client):
        with override(max_attempts=1):
            await asyncio.sleep(0)
            await client.scan(TableName="orders")

    async def scenario(client):
        server.fail(operation="Scan")
        server.fail(operation="GetItem")
        results = await asyncio.gather(late(client), impatient(client), read(client), return_exceptions=True)
        assert [type(result).__name__ for result in results] == ["DeadlineExceeded", "InternalServerError", "dict"]

    run(server.endpoint_url, scenario)


def test_unregistering_hands_back_to_stock(server):
    async def scenario(client):
        await read(client)
        client.retries.unregister()
        server.lose_reply()
        await count(client)

    run(server.endpoint_url, scenario, retries={"mode": "legacy"})
    assert server.items("orders") == [{"pk": "a", "n": 2}]


def test_a_counter_avoids_idle_connections(server):
    async def scenario(client):
        await asyncio.gather(read(client), read(client))
        await count(client)
        clock.sleep(60)
        await read(client)
        assert {request.connection for request in server.requests} == {1, 2}
        await count(client)
        assert server.requests[-1].connection == server.requests[-2].connection  # which the read has just proved
        clock.sleep(60)
        await count(client)
        assert server.requests[-1].connection == 3
        clock.sleep(200)
        await read(client)
        assert server.requests[-1].connection == 4

    run(server.endpoint_url, scenario)


def test_slow_credentials_do_not_put_a_write_in_doubt(server):
    async def scenario(client):
        client.meta.events.register("before-sign", lambda **_: clock.sleep_async(30))
        await count(client)
        with pytest.raises(DeadlineExceeded), deadline(20):
            await count(client)

    run(server.endpoint_url, scenario)
    assert server.items("orders") == [{"pk": "a", "n": 1}]


def test_a_write_that_queued_for_a_connection_is_not_in_doubt(server, backend):
    async def scenario(client):
        server.hang()
        with override(attempt_timeout="off"):
            holder = asyncio.create_task(read(client))
        await until(lambda: server.requests)
        with pytest.raises(DeadlineExceeded), deadline(0.2):
            await count(client)
        queued = asyncio.create_task(count(client))
        await asyncio.sleep(0.01)
        clock.sleep(60)  # the default deadline does not count this queue
        holder.cancel()
        await queued

    run(server.endpoint_url, scenario, max_pool_connections=1, **backend)
    assert server.items("orders") == [{"pk": "a", "n": 1}]


@pytest.mark.parametrize("wait", ["backoff", "pacer", "pool"])
def test_waits_leave_the_loop_free_and_cancelling_leaves_nothing(real_server, wait):
    """The waits last for minutes, so this test would time out if one of them held the loop."""
    settings = {
        "backoff": {"base_delay": 300, "max_delay": 300, "jitter": "none", "pacing": False},
        "pacer": {"limits": "orders:read=0.002"},
        "pool": {"attempt_timeout": "off"},
    }[wait]

    class Params(dict):
        """A dict that can be watched."""

    async def scenario(client):
        retries, keys = register(client, deadline="unlimited", **settings), [Params(KEY) for _ in range(5)]
        if wait == "backoff":
            real_server.throttle(times=5)
        elif wait == "pool":
            real_server.hang()
        tasks = [asyncio.create_task(client.get_item(TableName="orders", Key=key, ConsistentRead=True)) for key in keys]
        await until(
            {
                "backoff": lambda: len(real_server.requests) == 5,
                "pacer": lambda: any(pace.waiters >= 3 for pace in retries.stats().paces),
                "pool": lambda: real_server.requests,
            }[wait]
        )
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
        assert sum(task.cancelled() for task in tasks) >= 3
        assert not any(pace.waiters for pace in retries.stats().paces)
        assert asyncio.all_tasks() == {asyncio.current_task()}
        await count(client)  # the one connection is free again
        return retries, [weakref.ref(key) for key in keys]

    # asyncio keeps the context of the task that opened a connection, so look once the client is closed.
    retries, watched = run(real_server.endpoint_url, scenario, max_pool_connections=1)
    gc.collect()
    assert not any(key() for key in watched)
    assert retries.stats().total.gave_up == 0


def test_a_task_that_outlives_a_timeout_does_not_keep_its_call(server):
    async def scenario(client):
        server.hang()
        task, canceller = asyncio.current_task(), asyncio.create_task(until(lambda: server.requests))
        canceller.add_done_callback(lambda _: task.cancel())  # as asyncio.timeout does
        with pytest.raises(asyncio.CancelledError):
            await read(client)
        assert (wire.current.get(), aio_sending.current.get()) == (None, None)

    run(server.endpoint_url, scenario)


def test_a_thousand_tasks_each_count_once(real_server):
    async def scenario(client):
        real_server.throttle(times=20, after=900)
        with override(deadline="unlimited", attempt_timeout="off"):
            await asyncio.gather(*(count(client, str(n % 50)) for n in range(1000)))
        return client.retries.stats()

    stats = run(real_server.endpoint_url, scenario)
    assert [item["n"] for item in real_server.items("orders")] == [20] * 50
    assert (stats.total.calls, stats.total.throttles, stats.total.gave_up) == (1000, 20, 0)
    assert len({request.connection for request in real_server.requests}) <= 10


def test_the_private_attributes_are_still_there(server):
    async def scenario(client):
        await read(client)
        session = await client._endpoint.http_session._get_session(None)
        assert session.connector._limit == 10
        assert client._exceptions_factory is SESSION._get_internal_component("exceptions_factory")
        assert "access_key" in vars(client._request_signer._credentials)
        assert "retry-config-dynamodb" in client.meta.events._emitter._unique_id_handlers
        muted = client.meta.events._emitter._handlers.prefix_search("before-send")
        assert "before_adaptive_send" in [
            getattr(each, "__name__", "") for each in muted
        ]  # `on_sending_request` was found

    run(server.endpoint_url, scenario, retries={"mode": "adaptive"})


def test_trio(real_server):
    trio, backend = pytest.importorskip("trio"), httpx_backend()
    pytest.importorskip("aiobotocore", minversion="3.11")

    async def main():
        async with connect(
            real_server.endpoint_url, session=get_session(), max_pool_connections=1, **backend
        ) as client:
            real_server.throttle(times=2)
            async with trio.open_nursery() as nursery:
                for _ in range(3):
                    nursery.start_soon(count, client)
            real_server.hang()
            with pytest.raises(OutcomeUnknown), deadline(0.6):
                await count(client)

    trio.run(main)
    assert real_server.items("orders") == [{"pk": "a", "n": 3}]


@pytest.mark.parametrize("target", ["session", "resource", "table"])
def test_aioboto3(server, target):
    session = pytest.importorskip("aioboto3").Session()

    async def main():
        async with session.resource("dynamodb", endpoint_url=server.endpoint_url, verify=False) as resource:
            table = await resource.Table("orders")
            with register({"session": session, "resource": resource, "table": table}[target]) as retries:
                server.partial(4, times=3)
                async with table.batch_writer() as writer:
                    for n in range(20):
                        await writer.put_item(Item={"pk": str(n), "n": n})
                assert (retries.stats().total.calls, len(server.items("orders"))) == (1, 20)

                server.partial(1)
                server.throttle(times=2)
                with pytest.raises(BatchIncomplete) as caught, override(max_attempts=2):
                    await resource.batch_get_item(RequestItems={"orders": {"Keys": [{"pk": "1"}, {"pk": "2"}]}})
                assert caught.value.partial["Responses"] == {"orders": [{"pk": "1", "n": 1}]}
                assert caught.value.unprocessed == {"orders": {"Keys": [{"pk": "2"}]}}

    asyncio.run(main())


@pytest.mark.parametrize("enabled", [False, True])
def test_the_clients_read_timeout_limits_silence_as_it_does_under_stock(server, enabled):
    async def main():
        async with make_client(server.endpoint_url, read_timeout=0.6, retries={"total_max_attempts": 1}) as client:
            register(client, enabled=enabled)
            server.corrupt("drip")  # it takes longer than the timeout, but keeps coming
            await count(client, ReturnValues="ALL_NEW")
            await asyncio.sleep(0.7)  # nor does a connection time out in the pool
            await read(client)
            server.hang()
            with pytest.raises(boto.ReadTimeoutError):
                await asyncio.wait_for(read(client), 30)

    asyncio.run(main())
    assert len({request.connection for request in server.requests}) == 1


def test_a_client_that_is_opened_again_on_another_loop_still_times_out(server):
    async def create():
        client = await make_client(server.endpoint_url, read_timeout=0.2).__aenter__()
        register(client, max_attempts=1)
        await client.close()
        return client

    async def hang(client):
        async with client:
            server.hang()
            with pytest.raises(boto.ReadTimeoutError):
                await asyncio.wait_for(read(client), 30)

    client = asyncio.run(create())
    for _ in range(2):
        asyncio.run(hang(client))
    assert len(server.requests) == 2

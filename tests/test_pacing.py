"""Pacing, through real clients and threads, against the fake's capacity, in virtual time."""

import itertools
import json
import random

import pytest
from botocore.credentials import DeferredRefreshableCredentials
from botocore.exceptions import ClientError
from timeline import Timeline

from dynamo_retry import DeadlineExceeded, explain, override, register

LATENCY = 0.005
INDEX = {
    "IndexName": "by-user",
    "KeyConditionExpression": "u = :u",
    "ExpressionAttributeValues": {":u": {"S": "ann"}},
}


@pytest.fixture(autouse=True)
def time(db, monkeypatch):
    db.latency = LATENCY
    return Timeline(monkeypatch)


@pytest.fixture
def client(db):
    return db.client()


@pytest.fixture
def retries(client):
    return register(client)


def key(name):
    return {"pk": {"S": str(name)}}


def item(name, units=1):
    return key(name) | {"u": {"S": "ann"}, "pad": {"S": "x" * (1024 * units - 100)}}


def put(client, name, table="orders", units=1):
    return client.put_item(TableName=table, Item=item(name, units))


def get(client, name, table="orders", **more):
    return client.get_item(TableName=table, Key=key(name), ConsistentRead=True, **more)


def delete(client, name, table="orders", **more):
    return client.delete_item(TableName=table, Key=key(name), **more)


def load(client, names, table="orders"):
    return client.batch_write_item(RequestItems={table: [{"PutRequest": {"Item": key(name)}} for name in names]})


def transact(client, *tables):
    return client.transact_write_items(TransactItems=[{"Put": {"TableName": t, "Item": key("t")}} for t in tables])


def paced(retries):
    return [pace.scope for pace in retries.stats().paces]


def notes(reply):
    return reply["ResponseMetadata"].get("DynamoRetry")


def saturate(db, client, time, rate=5, **capacity):
    """Long enough for the pacer on the writes of `orders` to know its rate."""
    db.capacity("orders", write=rate, **capacity)
    time.spread(lambda n: delete(client, n), rate + 20, threads=2)


def refused_since(db, start):
    """The first moments go to measuring, in which calls back off as usual."""
    return sum(each.outcome != "ok" for each in db.requests if each.at > start)


def crowd(time, count, function):
    """The replies or errors of so many calls that arrive at once."""

    def outcome(number):
        try:
            return function(number)
        except (ClientError, DeadlineExceeded) as error:
            return error

    return time.arrivals(outcome, count, every=0)


# What is slowed

CALLS = {
    "write": lambda client, n: put(client, n, "users"),
    "read": lambda client, n: get(client, n, "users"),
    "index": lambda client, n: client.query(TableName="users", **INDEX),
    "other table": lambda client, n: put(client, n),
    "hot write": lambda client, n: delete(client, "hot", "users"),
    "hot read": lambda client, n: get(client, "hot", "users"),
}


@pytest.mark.parametrize("reasons", [True, False])
@pytest.mark.parametrize(
    ("capacity", "busy", "scope", "bystanders"),
    [
        ({"write": 5}, "write", "users:write", ["read", "index", "other table"]),
        ({"read": 5}, "read", "users:read", ["write", "index", "other table"]),
        ({"index": "by-user", "read": 3}, "index", "users/by-user:read", ["read", "write"]),
        ({"index": "by-user", "write": 5}, "write", "users:write", ["read", "index", "other table"]),
        ({"per_key": 5}, "hot write", "users:write (hot key)", ["write", "read"]),
        ({"per_key": 5}, "hot read", "users:read (hot key)", ["read", "write"]),
    ],
)
def test_only_what_is_throttled_is_slowed(db, client, retries, time, capacity, busy, scope, bystanders, reasons):
    db.create_table("users", indexes={"by-user": "u"})
    db.capacity("users", reasons=reasons, **capacity)
    numbers, seen, passed = itertools.count(), set(), []

    def work():
        for _ in range(7):
            CALLS[busy](client, next(numbers))

    def pass_by():
        for name in bystanders * 2:
            time.sleep(0.5)
            seen.update(paced(retries))
            passed.append(time.timed(CALLS[name], client, next(numbers)))

    time.together(work, work, work, work, pass_by)
    if busy == "index" and not reasons:  # every query was for one key, so that is all that is known
        scope += " (hot key)"
    assert scope in seen
    assert {each.removesuffix(" (hot key)") for each in seen} == {scope.removesuffix(" (hot key)")}
    assert passed == pytest.approx([LATENCY] * len(passed))
    assert refused_since(db, db.requests[0].at + 1) < 5


def test_a_hot_partition_is_found_under_many_sort_keys(db, client, retries, time):
    db.create_table("events", sort_key="sk", per_key=5)

    def write(number, partition="hot"):
        return client.delete_item(TableName="events", Key=key(partition) | {"sk": {"S": str(number)}})

    time.spread(write, 40, threads=4)
    assert notes(write("new"))["Waited"] > 0
    assert notes(write("new", "cold")) is None
    assert db.counts.refused < 25


def test_a_batch_that_is_refused_for_long_is_not_mistaken_for_hot_keys(db, client, retries, time):
    seen = set()
    retries.subscribe(lambda _: seen.update(paced(retries)))
    db.capacity("orders", write=0, reasons=False)
    time.together(
        lambda: override(deadline=200)(load)(client, range(5)), lambda: time.sleep(90) or db.capacity("orders")
    )
    assert seen <= {"orders:write"}
    assert len(db.items("orders")) == 5


def test_a_transaction_slows_only_the_table_that_was_throttled(db, client, retries, time):
    db.create_table("users", write=4)
    time.spread(lambda _: transact(client, "orders", "users"), 12, threads=1)
    assert {scope.removesuffix(" (hot key)") for scope in paced(retries)} == {"users:write"}
    assert notes(put(client, "t")) is None


@pytest.mark.parametrize("teacher", ["nothing", "GetItem", "DescribeTable"])
def test_a_hot_put_is_paced_once_its_key_is_known_and_other_keys_never(db, client, retries, time, teacher):
    db.capacity("orders", per_key=5)
    if teacher == "GetItem":
        get(client, "any")
    elif teacher == "DescribeTable":
        client.describe_table(TableName="orders")
    first_waits = []

    def write(number):
        reply = client.put_item(TableName="orders", Item={"n": {"N": str(number)}, **key("hot")})
        first_waits.append(notes(reply)["Attempts"][0]["Wait"] if notes(reply) else 0)
        assert notes(put(client, number)) is None

    time.spread(write, 25, threads=3)
    assert paced(retries) == ["orders:write (hot key)"] * (teacher != "nothing")
    assert any(first_waits) == (teacher != "nothing")
    assert [each.operation for each in db.requests].count("DescribeTable") == (teacher == "DescribeTable")


@pytest.mark.parametrize("other", ["same account", "account", "endpoint", "registration"])
def test_a_pacer_belongs_to_one_endpoint_account_and_registration(db, time, other):
    session = db.session()
    register(session)
    client = db.client(session)
    with type(db)() as elsewhere:
        elsewhere.create_table("orders")
        neighbour = (elsewhere if other == "endpoint" else db).client(
            session, **({"aws_access_key_id": "another"} if other == "account" else {})
        )
        if other == "registration":
            register(neighbour)
        saturate(db, client, time)
        db.capacity("orders")
        assert bool(notes(put(neighbour, "a"))) == (other == "same account")


# How it is slowed


def test_a_saturated_table_is_used_in_full_with_little_waste_and_no_straggler(db, client, retries, time):
    db.capacity("orders", write=20)
    start, seconds = time.now, time.spread(lambda n: put(client, n), 300, threads=8)
    assert time.now - start < 280 / 20 * 1.08
    assert refused_since(db, start + 1) < 0.08 * 280
    assert max(seconds) < 3 * 8 / 20


@pytest.mark.parametrize("operation", [put, get])
def test_it_counts_units_and_not_requests(db, client, retries, time, operation):
    """A read's cost shows only in its reply."""
    put(client, "large", units=20)
    db.capacity("orders", read=20, write=80)

    def call(_):
        return put(client, f"{time.now}", units=20) if operation is put else get(client, "large")

    start = time.now
    time.spread(call, 60, threads=2)
    (pace,) = retries.stats().paces
    assert pace.rate == pytest.approx(20 if operation is get else 80, rel=0.2)
    assert time.now - start == pytest.approx(14, rel=0.1)
    assert refused_since(db, start + 2) < 8


def test_callers_are_served_in_order_of_arrival_whatever_their_size(db, client, retries, time):
    register(client, limits="orders:write=10")
    time.arrivals(lambda n: put(client, n, units=(1, 6, 1, 3)[n % 4]), 16, every=0.01)
    assert [each.body["Item"] for each in db.requests] == [item(n, (1, 6, 1, 3)[n % 4]) for n in range(16)]
    assert db.requests[-1].at - db.requests[0].at > 2


def test_a_request_larger_than_the_rate_is_admitted_and_paid_for_afterwards(db, client, retries, time):
    saturate(db, client, time)
    assert time.timed(put, client, "large", units=30) < 1.5
    assert time.timed(put, client, "next") == pytest.approx(25 / 5, rel=0.25)


def test_waiting_comes_before_signing(db, client, retries, time):
    saturate(db, client, time)
    signed = []
    client.meta.events.register("before-sign", lambda **_: signed.append(time.now))
    assert notes(put(client, "a"))["Waited"] > 0
    assert signed[-1] == db.requests[-1].at


@pytest.mark.parametrize(
    ("call", "asked", "returned"),
    [
        (lambda client: delete(client, "a"), "INDEXES", False),
        (lambda client: load(client, range(12)), "INDEXES", False),
        (lambda client: client.execute_statement(Statement="DELETE FROM orders WHERE pk = 'a'"), "INDEXES", False),
        (lambda client: delete(client, "a", ReturnConsumedCapacity="TOTAL"), "TOTAL", True),
        (lambda client: delete(client, "a", ReturnConsumedCapacity="NONE"), "NONE", False),
        (lambda client: put(client, "a"), None, False),
        (lambda client: transact(client, "orders"), None, False),
        (
            override(unsafe_writes="transact")(lambda c: delete(c, "a", ConditionExpression="attribute_not_exists(n)")),
            None,
            False,
        ),
    ],
)
def test_capacity_that_we_ask_for_is_stripped_and_never_asked_under_a_token(
    db, client, retries, time, call, asked, returned
):
    saturate(db, client, time)
    db.requests.clear()
    db.throttle()
    reply = call(client)
    assert len(db.requests) > 1
    assert {each.body.get("ReturnConsumedCapacity") for each in db.requests} == {asked}
    assert ("ConsumedCapacity" in reply) == returned


def test_a_request_with_a_token_is_the_same_before_and_after_pacing_starts(db, client, retries):
    db.throttle(times=5)
    transact(client, "orders")
    assert len(db.requests) == 6
    assert len({json.dumps(each.body) for each in db.requests}) == 1


# Shedding


@pytest.mark.parametrize(
    ("limit", "code"),
    [
        ("ProvisionedThroughputExceeded", "ProvisionedThroughputExceededException"),
        ("MaxOnDemandThroughputExceeded", "ThrottlingException"),
        ("AccountLimitExceeded", "RequestLimitExceeded"),
    ],
)
@pytest.mark.parametrize("setting", ["max_queue_wait", "deadline"])
def test_a_call_that_would_wait_too_long_fails_at_once_with_its_scopes_error(
    db, client, retries, time, setting, limit, code
):
    saturate(db, client, time, limit=limit)
    db.capacity("orders")
    db.requests.clear()
    outcomes = crowd(time, 12, override(**{setting: 1})(lambda n: put(client, n)))
    served = len(db.requests)
    assert 3 <= served <= 6
    assert all(notes(reply)["Waited"] <= 1 for reply in outcomes[:served])
    for error in outcomes[served:]:
        assert type(error) is client.exceptions.from_code(code)
        assert f"({code})" in str(error)
        assert "not sent: orders:write is throttled" in str(error)
        assert notes(error.response).items() >= {"Sent": 0, "Elapsed": 0, "Stopped": setting}.items()
        diagnosis = explain(error)
        assert (diagnosis.kind, diagnosis.retryable, diagnosis.outcome_unknown) == ("throttle", True, False)
        assert [(each.reason, each.table) for each in diagnosis.reasons] == [(f"TableWrite{limit}", "orders")]
    assert not any(pace.waiters for pace in retries.stats().paces)


def test_a_retry_that_is_shed_keeps_the_services_own_error(db, client, retries, time):
    db.throttle()
    retries.subscribe(lambda _: override(max_queue_wait="auto")(put)(client, "b", units=30))  # takes its place
    with (
        override(max_queue_wait="100ms", limits="orders:write=5"),
        pytest.raises(ClientError, match="ProvisionedThroughput") as caught,
    ):
        put(client, "a")
    assert "not sent" not in str(caught.value)
    assert notes(caught.value.response)["Stopped"] == "max_queue_wait"
    assert notes(caught.value.response)["Sent"] == 1


# LIMITS


@pytest.mark.parametrize(
    ("limits", "busy", "seconds", "free"),
    [
        ("users:write=10", "write", 2, ["read", "index", "other table"]),
        ("users:read=5", "read", 4, ["write", "index"]),
        ("orders:write=1,users/by-user:read=5", "index", 2, ["read", "write"]),
    ],
)
@pytest.mark.parametrize("pacing", [True, False])
def test_a_limit_holds_with_no_throttle_and_only_for_its_scope(db, client, time, limits, busy, seconds, free, pacing):
    db.create_table("users", indexes={"by-user": "u"})
    register(client, limits=limits, pacing=pacing)
    assert time.timed(time.spread, lambda n: CALLS[busy](client, n), 21, threads=3) == pytest.approx(seconds, rel=0.06)
    assert [notes(CALLS[name](client, "a")) for name in free] == [None] * len(free)


def test_a_limit_covers_all_clients_batches_and_arns(db, time):
    session = db.session()
    register(session, limits="orders:write=10")
    clients, arn = [db.client(session), db.client(session)], "arn:aws:dynamodb:us-east-1:123456789012:table/orders"
    start = time.now
    for number, table in enumerate(["orders", arn] * 2):
        load(clients[number // 2], range(10), table)
    assert time.now - start == pytest.approx(3, abs=0.1)


def test_a_limit_charges_what_reads_really_cost_even_if_they_were_admitted_together(db, client, time):
    put(client, "large", units=200)
    register(client, limits="orders:read=100")
    start = time.now
    crowd(time, 10, lambda _: get(client, "large"))  # each looks like one unit, and costs 50
    get(client, "large")
    assert time.now - start == pytest.approx(10 * 50 / 100, rel=0.1)


def test_a_call_shed_at_a_limit_has_no_throttle_to_blame_and_costs_no_other_limit(db, client, time):
    db.create_table("users")
    register(client, limits="orders:write=2,users:write=2", max_queue_wait=0)
    put(client, "a", "users", units=2)
    with pytest.raises(DeadlineExceeded, match="limit on users:write"):
        transact(client, "orders", "users")
    assert notes(put(client, "a")) is None
    assert [each.operation for each in db.requests] == ["PutItem"] * 2


# Change


def test_one_throttle_slows_no_one(db, client, retries):
    db.throttle()
    put(client, "a")
    assert [notes(put(client, n)) for n in range(10)] == [None] * 10


@pytest.mark.parametrize("traffic", ["none", "light", "heavy"])
def test_a_scope_that_has_recovered_is_forgotten(db, client, retries, time, traffic):
    saturate(db, client, time)
    assert paced(retries) == ["orders:write"]
    db.capacity("orders")
    if traffic == "heavy":
        assert time.timed(time.spread, lambda n: delete(client, n), 200, threads=2) < 24  # 40 at the old rate
    for number in range(12):
        time.sleep(1)
        if traffic != "none":
            delete(client, number)
    assert paced(retries) == []
    assert [notes(reply) for reply in crowd(time, 10, lambda n: delete(client, n))] == [None] * 10
    assert "ReturnConsumedCapacity" not in db.requests[-1].body


def test_the_rate_follows_capacity_that_rises_and_falls(db, client, retries, time):
    for rate, calls in (10, 60), (30, 400), (4, 50):
        db.capacity("orders", write=rate)
        time.spread(lambda n: delete(client, n), calls, threads=4)
        last = [each for each in db.requests if each.at > time.now - 4]
        served = sum(each.outcome == "ok" for each in last)
        assert served / 4 == pytest.approx(rate, rel=0.25)  # the bucket holds a second, of these four
        assert len(last) - served <= 3


@pytest.mark.parametrize(
    ("rate", "burst", "threads", "slack"),
    [(1, 30, 6, 1.05), (2, 1, 1, 1.3), (5, 1, 3, 1.5), (5, 3, 1, 1.5), (1, 1, 6, 2)],
)
def test_a_bulk_load_into_a_small_table_is_slow_but_whole(db, client, retries, time, rate, burst, threads, slack):
    """A bucket that holds less than a batch overflows while we wait, so some of its capacity is lost."""
    db.capacity("orders", write=rate, burst=burst)
    seconds = time.timed(time.spread, lambda n: load(client, range(25 * n, 25 * n + 25)), 6, threads=threads)
    assert len(db.items("orders")) == db.counts.write_units == 150
    assert seconds < 150 / rate * slack


@pytest.mark.parametrize("reason", [{}, {"reason": None}, {"reason": "TableWriteKeyRangeThroughputExceeded"}])
@pytest.mark.parametrize("chance", [0.1, 0.4, "every first attempt"])
def test_throttles_that_do_not_depend_on_our_rate_fail_no_call(db, client, retries, time, chance, reason):
    def first_attempt(request, **_):
        if "attempt=1" in str(request.headers["amz-sdk-request"]):
            db.throttle(**reason)

    if isinstance(chance, float):
        db.throttle(chance=chance, **reason)
    else:
        client.meta.events.register("before-send", first_attempt)
    time.arrivals(lambda n: delete(client, n), 100, every=0.05)
    assert db.counts.refused >= 5
    assert db.counts.write_units == 100


def test_without_pacing_there_is_only_backoff(db, client, time):
    retries = register(client, pacing=False)
    saturate(db, client, time)
    assert db.counts.refused > 20
    assert paced(retries) == []
    assert not any("ReturnConsumedCapacity" in each.body for each in db.requests)


def test_a_block_without_pacing_passes_the_queue(db, client, retries, time):
    saturate(db, client, time)
    db.capacity("orders")
    assert all(notes(each) is None for each in crowd(time, 5, override(pacing=False)(lambda n: put(client, n))))


def test_a_call_with_one_attempt_fails_fast_however_long_the_throttling_lasts(db):
    table = db.resource().Table("orders")
    register(table, max_attempts=1)
    db.throttle(times=None)
    for _ in range(20):
        with pytest.raises(ClientError) as raised:
            table.put_item(Item={"pk": "a"})
        assert raised.value.response["ResponseMetadata"]["DynamoRetry"]["Waited"] == 0
    assert len(db.requests) == 20


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("lost_reply", [False, True])
def test_a_spell_of_throttling_that_has_passed_does_not_fail_the_next_call(db, client, seed, lost_reply):
    random.seed(seed)
    register(client, deadline=1)
    db.throttle(times=None)
    with pytest.raises(ClientError):
        put(client, "a")
    db.heal()
    if lost_reply:
        db.lose_reply()
    put(client, "b")
    assert len(db.items("orders")) == 1


def test_a_caller_whose_every_first_attempt_is_throttled_goes_as_fast_as_backoff(db, client, retries, time):
    assert time.timed(lambda: [db.throttle() or put(client, n) for n in range(200)]) < 200 * (0.05 + 2 * LATENCY)


def test_clients_that_were_made_before_their_credentials_were_fetched_share_a_pacer(db, time):
    expiry, session = "2999-01-01T00:00:00Z", db.session()
    fetched = {"access_key": "testing", "secret_key": "testing", "token": "testing", "expiry_time": expiry}
    session._session._credentials = DeferredRefreshableCredentials(lambda: fetched, "assume-role")
    retries = register(session)
    clients = [session.client("dynamodb"), session.client("dynamodb")]
    db.capacity("orders", write=5)
    time.spread(lambda n: delete(clients[n % 2], n), 40, threads=4)
    assert paced(retries) == ["orders:write"]


def test_a_stream_that_is_polled_in_a_loop_is_seldom_refused(db, time):
    streams, polls, refused = db.client(service="dynamodbstreams"), [], []
    register(streams)

    def five_a_second(**_):
        if sum(time.now - at < 1 for at in polls) < 5:
            polls.append(time.now)
            db.reply(200, b'{"Records": []}')
        else:
            refused.append(db.fail("LimitExceededException", message="Rate exceeded"))

    streams.meta.events.register("before-sign", five_a_second)
    for _ in range(200):
        streams.get_records(ShardIterator="next")
    assert len(refused) < 120


@pytest.mark.parametrize("limits", [None, "orders:write=4"])
def test_a_policy_that_denies_the_capacity_report_fails_no_call(db, client, time, limits):
    register(client, limits=limits)

    def policy(request, **_):
        if b"ReturnConsumedCapacity" in request.body:
            db.fail("AccessDeniedException")

    client.meta.events.register("before-send", policy)
    db.capacity("orders", write=5)
    time.spread(lambda n: delete(client, n), 60, threads=3)
    assert 1 <= [each.outcome for each in db.requests].count("AccessDeniedException") <= 3


def test_a_hot_index_partition_serves_its_many_keys_in_order(db, client, retries, time):
    db.create_table("users", indexes={"by-user": "u"})
    db.capacity("users", index="by-user", per_key=20)
    start = time.now
    seconds = time.spread(lambda n: put(client, n, "users"), 300, threads=8)
    assert time.now - start < 280 / 20 + 0.6  # the last call may sleep once more than it had to
    assert max(seconds) < 1.5


def test_a_learned_rate_that_is_out_of_date_holds_a_scan_for_seconds_only(db, time, client, retries):
    for number in range(12):
        client.put_item(TableName="orders", Item=item(number, 300))
    db.capacity("orders", read=2)
    for number in range(60):
        if not retries.stats().paces:
            client.get_item(TableName="orders", Key=key(f"absent-{number}"))
    assert retries.stats().paces[0].rate < 3
    db.capacity("orders")
    assert time.timed(list, client.get_paginator("scan").paginate(TableName="orders")) < 8


def test_random_throttles_do_not_hold_a_load_at_a_rate_that_is_out_of_date(db, client, retries, time):
    def raise_capacity():
        time.sleep(8)
        assert paced(retries) == ["orders:write"]
        db.capacity("orders")

    db.capacity("orders", write=50)
    db.throttle(chance=0.04)
    threads = [lambda t=t: [delete(client, f"{t}-{n}") for n in range(150)] for t in range(8)]
    assert time.timed(time.together, raise_capacity, *threads) < 16  # 24 at the old rate

"""Outages: calls wait behind a few probes, resume on a ramp, and stop waiting once that is pointless."""

import pytest
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError, ConnectTimeoutError, EndpointConnectionError
from timeline import Timeline

from dynamo_retry import DeadlineExceeded, OutcomeUnknown, override, register
from dynamo_retry.telemetry.records import OutageRecord

GET = {"TableName": "orders", "Key": {"pk": {"S": "a"}}}


@pytest.fixture(autouse=True)
def time(db, monkeypatch):
    db.latency = 0.005
    return Timeline(monkeypatch)


def watched(db, config=None, **settings):
    """A client that has been answered once, and the starts (True) and ends (False) of its outages."""
    session, outages = db.session(), []
    retries = register(session, **settings)
    retries.subscribe(lambda record: isinstance(record, OutageRecord) and outages.append(record.started))
    client = db.client(session, config=config)
    client.get_item(**GET)
    db.requests.clear()
    return client, outages, session


def outcome(client):
    """A call's notes, with its error if it failed."""
    try:
        return client.get_item(**GET)["ResponseMetadata"].get("DynamoRetry", {})
    except ClientError as error:
        return error.response["ResponseMetadata"].get("DynamoRetry", {}) | {"Error": error.response["Error"]["Code"]}
    except BotoCoreError as error:
        return {"Error": type(error).__name__}


def traffic(time, client, calls, every=0.05):
    return time.arrivals(lambda _: outcome(client), calls, every=every)


def sent(db, start, end):
    return sum(start <= each.at < end for each in db.requests)


@pytest.mark.parametrize("fault", ["fail", "refuse", "reset"])
def test_a_blip_is_neither_amplified_nor_turned_into_failures(db, time, fault):
    (client, outages, _), start = watched(db), time.now
    getattr(db, fault)(times=None)
    calls = [lambda n=n: time.sleep(n * 0.05) or outcome(client) for n in range(80)]
    *outcomes, _ = time.together(*calls, lambda: time.sleep(4) or db.heal())
    assert [each for each in outcomes if "Error" in each] == []
    assert outages == [True, False]
    assert 6 <= sent(db, start + 1, start + 4) <= 13
    assert len(db.requests) < 80 + 35


def test_calls_resume_on_a_ramp_and_then_the_gate_is_gone(db, time):
    client, _, _ = watched(db)
    db.outage(3)
    traffic(time, client, 100, every=0.02)
    served = [each.at for each in db.requests if each.outcome == "ok"]
    assert len(served) == 100
    assert 0.1 < served[-1] - served[0] < 1
    assert served[20] - served[0] > 1.5 * (served[-1] - served[-21])
    assert traffic(time, client, 20, every=0) == [{}] * 20


def test_once_an_outage_has_outlasted_a_calls_deadline_it_gets_one_attempt(db, time):
    client, outages, _ = watched(db, deadline=2)
    db.outage(20)
    outcomes = traffic(time, client, 40, every=0.1)
    assert {each["Error"] for each in outcomes} == {"ServiceUnavailable"}
    assert max(each["Elapsed"] for each in outcomes) <= 2
    assert {(each["Sent"], each["Waited"], each["Stopped"]) for each in outcomes[21:]} == {(1, 0, "outage")}
    with override(deadline=60):  # this one has not been outlasted
        assert "Error" not in outcome(client)
    assert outages == [True, False]


def test_a_call_that_runs_out_of_time_at_the_gate_still_gets_the_real_error(db, time):
    client, _, _ = watched(db, deadline=3)
    db.outage(20)
    outcomes = traffic(time, client, 40, every=0.01)
    assert {each["Error"] for each in outcomes} == {"ServiceUnavailable"}
    assert all(each["Sent"] >= 1 and each["Elapsed"] <= 3 for each in outcomes)


@pytest.mark.parametrize(
    ("script", "calls", "settings"),
    [
        (lambda db: db.fail(times=15), 1, {}),
        (lambda db: db.fail(chance=0.3), 60, {}),
        (lambda db: db.throttle(times=30), 15, {}),
        (lambda db: db.fail("ValidationException", times=15), 15, {}),
        (lambda db: db.hang(times=15), 15, {}),
        (lambda db: db.outage(1), 15, {"pacing": False}),
    ],
    ids=["one call's retries", "some failures", "throttles", "refusals", "our own timeouts", "no pacing"],
)
def test_what_is_no_outage(db, time, script, calls, settings):
    client, outages, _ = watched(db, **settings)
    script(db)
    traffic(time, client, calls, every=0.01)
    assert sum(each.outcome != "ok" for each in db.requests) >= 15
    assert outages == []


def test_failures_far_apart_are_no_outage(db, time):
    client, outages, _ = watched(db, max_attempts=2)
    db.fail(times=None)
    assert [each["Sent"] for each in traffic(time, client, 8, every=40)] == [2] * 8
    assert outages == []


def test_the_clients_own_read_timeouts_are_an_outage(db, time):
    client, outages, _ = watched(db, Config(read_timeout=0.2))
    db.hang(times=12)
    traffic(time, client, 12, every=0)
    assert outages == [True, False]


def test_the_clients_own_connect_timeouts_are_an_outage(db, time):
    client, outages, _ = watched(db, Config(connect_timeout=0.5))
    end = time.now + 1

    def hang(request, **_):
        if time.now < end:
            time.sleep(0.5)
            raise ConnectTimeoutError(endpoint_url=request.url)

    client.meta.events.register("before-send", hang)
    traffic(time, client, 12, every=0.01)
    assert outages == [True, False]


def test_an_outage_that_nobody_saw_end_is_forgotten(db, time):
    client, _, _ = watched(db, deadline=1)
    db.outage(10)
    traffic(time, client, 10)
    time.sleep(60)
    db.fail()
    assert outcome(client)["Sent"] == 2


@pytest.mark.parametrize("other", ["same account", "account", "endpoint", "fails fast"])
def test_who_waits_at_a_gate(db, time, other):
    client, _, session = watched(db)
    with type(db)() as elsewhere:
        elsewhere.create_table("orders")
        neighbour = (elsewhere if other == "endpoint" else db).client(
            session,
            aws_access_key_id="another" if other == "account" else "testing",
            config=Config(retries={"total_max_attempts": 1} if other == "fails fast" else None),
        )
        db.outage(1)
        *_, notes = time.together(*[lambda: outcome(client)] * 12, lambda: time.sleep(0.5) or outcome(neighbour))
    assert bool(notes and notes["Attempts"][0]["Wait"]) == (other == "same account")


def test_a_lone_callers_second_call_fails_fast_in_a_long_outage(db, time):
    client, _, _ = watched(db)
    db.outage(60)
    seconds = []
    for _ in range(2):
        start = time.now
        with pytest.raises(ClientError):
            client.get_item(TableName="orders", Key={"pk": {"S": "a"}})
        seconds.append(time.now - start)
    assert seconds[0] > 9
    assert seconds[1] < 1


def test_one_tables_outage_delays_no_other_and_the_log_names_it(db, time, caplog):
    db.create_table("users")
    client, _, _ = watched(db)
    db.fail(table="orders", times=None)

    def read_users():
        return [time.sleep(0.2) or time.timed(client.get_item, **GET | {"TableName": "users"}) for _ in range(20)]

    *failing, healthy = time.together(*[lambda: time.timed(outcome, client)] * 16, read_users)
    assert healthy == pytest.approx([0.005] * 20)
    assert max(failing) < 4 or client.meta.config.retries["mode"] == "legacy"
    assert "Table orders is failing nearly every request with InternalServerError" in caplog.text
    assert "back" not in caplog.text


def test_a_host_that_cannot_be_reached_holds_no_other_host(db, time):
    client, outages, _ = watched(db)

    def elsewhere(params, **_):
        params["url"] = "https://search-dynamodb.us-east-1.amazonaws.com/"

    def unreachable(request, **_):
        raise EndpointConnectionError(endpoint_url=request.url)

    client.meta.events.register("before-call.dynamodb.ListTables", elsewhere)
    client.meta.events.register("before-send.dynamodb.ListTables", unreachable)

    def search():
        with override(deadline=3), pytest.raises(EndpointConnectionError):
            client.list_tables()

    *_, seconds = time.together(*[search] * 8, lambda: time.sleep(2) or time.timed(client.get_item, **GET))
    assert (outages, seconds) == ([True], pytest.approx(0.005))


def test_counters_are_not_spent_as_probes(db, time):
    client, _, _ = watched(db)
    db.outage(60)

    def count(_):
        try:
            client.update_item(**GET, UpdateExpression="ADD n :one", ExpressionAttributeValues={":one": {"N": "1"}})
        except (OutcomeUnknown, DeadlineExceeded) as error:
            return type(error)

    traffic(time, client, 6)
    results = time.arrivals(count, 90, every=0.1)
    assert results.count(DeadlineExceeded) == 90 - results.count(OutcomeUnknown) >= 85


def test_an_outage_whose_end_is_seen_late_still_gets_a_record(db, time):
    client = db.client()
    retries = register(client, deadline=2)
    db.outage(5)
    traffic(time, client, 6)
    assert "orders failed with ServiceUnavailable: an outage that has not been seen to end." in retries.report()
    time.sleep(60)
    client.get_item(**GET)
    assert "orders failed with ServiceUnavailable: 1 outage" in retries.report()


@pytest.mark.parametrize("failing", ["scan", "put_item"])
@pytest.mark.parametrize("healthy", ["get_item", "update_item"])
def test_one_operation_that_fails_does_not_hold_up_the_others(db, time, failing, healthy):
    client, _, _ = watched(db)
    requests = {
        "scan": {"TableName": "orders"},
        "put_item": {"TableName": "orders", "Item": GET["Key"]},
        "get_item": GET,
        "update_item": GET | {"UpdateExpression": "ADD n :one", "ExpressionAttributeValues": {":one": {"N": "1"}}},
    }
    db.fail(operation=client.meta.method_to_api_mapping[failing], times=None)

    def fail():
        with pytest.raises(ClientError):
            getattr(client, failing)(**requests[failing])

    def succeed():
        return [time.sleep(1) or time.timed(getattr(client, healthy), **requests[healthy]) for _ in range(5)]

    assert max(time.together(succeed, *[fail] * 16)[0]) < 0.05


def test_calls_that_their_own_deadlines_cut_short_are_no_outage(db, time):
    client, outages, _ = watched(db)
    db.latency = 0.5

    def hurry(_):
        with override(deadline=0.2):
            return outcome(client)

    assert time.arrivals(hurry, 30, every=0.05) == [{"Error": "ReadTimeoutError"}] * 30
    assert outages == []


def test_one_key_that_fails_does_not_hold_up_the_others(db, time):
    client, _, _ = watched(db)

    def poison(request, **_):
        if b'"bad"' in request.body:
            db.fail()

    def fail():
        with pytest.raises(ClientError):
            client.get_item(TableName="orders", Key={"pk": {"S": "bad"}})

    client.meta.events.register("before-send", poison)
    seconds = time.together(lambda: [time.sleep(0.2) or time.timed(outcome, client) for _ in range(30)], *[fail] * 20)[
        0
    ]
    assert seconds[0] < 0.3
    assert max(seconds[1:]) < 0.05


def test_no_counter_fails_for_an_outage_that_has_ended_unseen(db, time):
    client, _, _ = watched(db)
    add = GET | {"UpdateExpression": "ADD n :one", "ExpressionAttributeValues": {":one": {"N": "1"}}}
    db.fail(times=None)
    traffic(time, client, 6)
    for _ in range(3):
        with pytest.raises((OutcomeUnknown, DeadlineExceeded)):
            client.update_item(**add)
    db.heal()
    time.sleep(0.3)
    time.arrivals(lambda _: client.update_item(**add), 20, every=0.1)
    assert db.items("orders") == [{"pk": "a", "n": 20}]

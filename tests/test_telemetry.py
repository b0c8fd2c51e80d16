"""Records, totals, the report, the log and the metrics, from real calls."""

import dataclasses
import json
import logging
import re
import subprocess
import sys
from contextlib import suppress
from functools import cache

import pytest
from botocore.exceptions import ClientError
from opentelemetry import metrics
from opentelemetry.instrumentation.botocore import BotocoreInstrumentor
from opentelemetry.sdk.metrics import Counter, Histogram, MeterProvider
from opentelemetry.sdk.metrics.export import AggregationTemporality, InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from dynamo_retry import OutcomeUnknown, SettingsError, clock, deadline, explain, override, register
from dynamo_retry.telemetry.records import CallRecord, OutageRecord, RetryRecord

KEY = {"pk": {"S": "a"}}
WRITE = "TableWriteProvisionedThroughputExceeded"


@pytest.fixture
def client(db):
    return db.client()


@pytest.fixture
def retries(client):
    with register(client) as registration:
        yield registration


def put(client, table="orders"):
    with suppress(ClientError):
        return client.put_item(TableName=table, Item=KEY)


def logged(caplog, level=logging.WARNING):
    return [each.getMessage() for each in caplog.records if (each.name, each.levelno) == ("dynamo_retry", level)]


def test_a_subscriber_gets_frozen_records_of_trouble_only(db, client, retries):
    records = []
    unsubscribe = retries.subscribe(records.append)
    put(client)
    assert records == []
    db.throttle()
    put(client)
    retry, call = records
    assert (type(retry), retry.table, retry.attempt, retry.kind) == (RetryRecord, "orders", 1, "throttle")
    assert (type(call), call.attempts, call.throttles, call.gave_up, call.code) == (CallRecord, 2, 1, False, None)
    assert [each.reason for each in call.reasons] == [WRITE]
    assert call.elapsed >= call.waited > 0
    with pytest.raises(dataclasses.FrozenInstanceError):
        call.table = "other"
    unsubscribe()
    db.throttle()
    put(client)
    assert len(records) == 2


def test_a_failing_subscriber_harms_neither_the_call_nor_the_others(db, client, retries, caplog):
    records = []
    retries.subscribe(lambda record: 1 / 0)
    retries.subscribe(records.append)
    db.fail(times=3)
    assert put(client)
    assert len(records) == 4
    (warning,) = logged(caplog)
    assert "ZeroDivisionError" in warning


def test_a_failing_log_handler_does_not_fail_the_call(db, client, retries, monkeypatch):
    monkeypatch.setattr(logging.getLogger("dynamo_retry"), "filters", [lambda record: 1 / 0])
    db.throttle()
    assert put(client)


def test_a_subscriber_may_itself_call_a_throttled_table(db, client, retries):
    seen = []
    retries.subscribe(lambda record: (seen.append(retries.report()), put(client)))
    db.throttle(times=10)
    with override(max_attempts=1):
        put(client)
    assert (len(seen), retries.stats().total.calls) == (1, 2)


def test_stats_and_report(db, client, retries):
    db.create_table("users", indexes={"by-name": "name"})
    assert retries.report() == "dynamo_retry: no DynamoDB calls were seen."
    put(client)
    assert retries.report() == "dynamo_retry: 1 call, none throttled, retried or delayed."
    before = retries.stats()
    db.lose_reply()
    with pytest.raises(OutcomeUnknown):
        client.update_item(
            TableName="orders", Key=KEY, UpdateExpression="ADD n :n", ExpressionAttributeValues={":n": {"N": "1"}}
        )
    db.throttle(index="by-name", times=2)
    client.scan(TableName="users", IndexName="by-name")
    db.throttle(reason=None)
    with override(max_attempts=1, limits="users:write=5"):
        put(client, "users")

    stats, index_read = retries.stats(), "IndexReadProvisionedThroughputExceeded"
    assert before.total.calls == 1
    assert stats.total._replace(waited=0)[:6] == (4, db.counts.requests, 3, 0, 2, 1)
    assert {name: each.calls for name, each in stats.tables.items()} == {"orders": 2, "users": 2}
    assert stats.indexes == {"users/by-name": stats.operations["Scan"]}
    assert {name: each.throttles for name, each in stats.reasons.items()} == {index_read: 2, "(no reason given)": 1}
    assert ("users:write", 5, 0, False) in stats.paces
    report = " ".join(retries.report().split())
    for text in (
        "4 calls took 6 attempts",
        "users/by-name Scan 1 3 2",
        f"users/by-name was throttled: {index_read} cost 1 call",
        "metric ReadProvisionedThroughputThrottleEvents change Raise the index's provisioned read capacity",
        "users:write LIMITS 5.0 0",
        "UNSAFE_WRITES=transact",
    ):
        assert text in report
    assert "orders PutItem" not in report  # it had no trouble


def test_the_learned_pace_shows_until_the_table_recovers(db, client, retries):
    db.capacity("orders", write=10)
    for _ in range(100):
        put(client)
    (pace,) = retries.stats().paces
    assert (pace.scope, pace.learned) == ("orders:write", True)
    assert 5 < pace.rate < 20
    clock.sleep(600)
    assert retries.stats().paces == ()


def test_retries_are_debug_and_warnings_come_once_a_minute(db, client, retries, caplog):
    caplog.set_level(logging.DEBUG, "dynamo_retry")
    put(client)
    put(client, "missing")  # an answer that DynamoDB meant
    assert logged(caplog) == logged(caplog, logging.DEBUG) == []
    for minute in (1, 2):
        db.throttle(times=6)
        with override(max_attempts=2, pacing=False):
            for _ in range(3):
                put(client)
        assert (len(logged(caplog, logging.DEBUG)), len(logged(caplog))) == (3 * minute, 2 * minute)
        clock.sleep(61)
    throttled, gave_up = logged(caplog)[:2]
    assert throttled.startswith(f"PutItem on orders is being throttled. Throttled by {WRITE}")
    assert "gave up (" in gave_up
    assert "Raise the table's provisioned write capacity" in gave_up


def test_an_outage_is_logged_even_amid_other_warnings(db, client, retries, caplog):
    records = []
    retries.subscribe(records.append)
    db.throttle(times=30)
    with override(max_attempts=1, pacing=False):
        for number in range(30):
            put(client, f"table-{number}")
    assert len(logged(caplog)) == 20
    db.outage(20)
    for _ in range(40):
        with override(max_attempts=2):
            put(client)
    db.heal()
    for _ in range(10):
        put(client)
    assert [each.started for each in records if isinstance(each, OutageRecord)] == [True, False]
    assert [text[:20] for text in logged(caplog)[20:]] == ["Table orders is fail", "Table orders is back"]


def emf_lines(capsys):
    """Checked against the rules of the format."""
    lines = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    for line in lines:
        assert line["_aws"]["Timestamp"] > 1e12
        (directive,) = line["_aws"]["CloudWatchMetrics"]
        assert directive["Namespace"] == "DynamoRetry"
        assert all(type(line[metric["Name"]]) in (int, float) for metric in directive["Metrics"])
        for value in (line[name] for names in directive["Dimensions"] for name in names):
            assert (value.isascii(), value.isprintable(), 0 < len(value.strip()) <= 1024) == (True, True, True)
    return lines


def test_emf_has_a_line_for_each_troubled_call_only(db, client, capsys):
    register(client, metrics="emf")
    put(client)
    assert emf_lines(capsys) == []
    db.throttle(times=2)
    put(client)
    db.fail()
    client.list_tables()
    first, second = emf_lines(capsys)
    wanted = {"Table": "orders", "Operation": "PutItem", "Attempts": 3, "Throttles": 2, "GaveUp": 0, "Reasons": [WRITE]}
    assert wanted.items() <= first.items()
    assert (second["Table"], second["Kind"]) == ("(none)", "transient")


def test_emf_is_out_before_the_process_can_freeze(server):
    server.fail()
    code = "import boto3, dynamo_retry, os; dynamo_retry.register(metrics='emf')\n"
    code += "boto3.client('dynamodb').list_tables(); os._exit(0)"
    out = subprocess.check_output([sys.executable, "-c", code], env=server.environ)
    assert json.loads(out)["Attempts"] == 2


@pytest.mark.parametrize(
    "name", ["a\nforged line", "\x1b[2Jx", "%s %d {0}", 'x"}\\', "   ", "é" * 900, "\ud800ab"], ids=range(7)
)
def test_an_odd_table_name_stays_text(db, client, caplog, capsys, name):
    caplog.set_level(logging.DEBUG, "dynamo_retry")
    retries = register(client, metrics="emf", max_attempts=2, pacing=False)
    db.throttle(times=2, reason=None)
    put(client, name)
    texts = logged(caplog) + logged(caplog, logging.DEBUG)
    assert (len(emf_lines(capsys)), len(texts)) == (1, 3)
    assert all(text.isprintable() for text in texts + retries.report().split("\n"))
    assert "\nforged" not in retries.report()


@cache
def metric_reader():
    """OpenTelemetry takes a global provider only once."""
    reader = InMemoryMetricReader(dict.fromkeys((Counter, Histogram), AggregationTemporality.DELTA))
    metrics.set_meter_provider(MeterProvider([reader]))
    return reader


def new_points():
    data = metric_reader().get_metrics_data()
    scopes = [scope for each in (data.resource_metrics if data else ()) for scope in each.scope_metrics]
    return {metric.name: metric.data.data_points for scope in scopes for metric in scope.metrics}


def test_otel_metrics_and_span_events(db, client):
    new_points()
    spans, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(spans))
    register(client, metrics="otel")
    BotocoreInstrumentor().instrument(tracer_provider=provider)
    try:
        put(client)
        assert "dynamo_retry.calls" not in new_points()
        db.throttle(times=2)
        put(client)
    finally:
        BotocoreInstrumentor().uninstrument()
    healthy, retried = spans.get_finished_spans()
    assert (len(healthy.events), retried.status.is_ok, retried.attributes["retry_attempts"]) == (0, True, 2)
    assert [
        (event.name, event.attributes["dynamo_retry.attempt"], event.attributes["dynamo_retry.reasons"])
        for event in retried.events
    ] == [("dynamo_retry.retry", attempt, (WRITE,)) for attempt in (1, 2)]
    points = new_points()
    calls, attempts, throttles, waited = (
        points[f"dynamo_retry.{name}"][0] for name in ("calls", "attempts", "throttles", "waited")
    )
    assert (calls.value, attempts.value, throttles.value, waited.count) == (1, 3, 2, 1)
    assert set(calls.attributes.values()) == {"orders", "", "PutItem", WRITE, "answered"}


def test_otel_without_its_package_fails_at_once(client, monkeypatch):
    monkeypatch.setitem(sys.modules, "opentelemetry", None)
    monkeypatch.delitem(sys.modules, "dynamo_retry.telemetry.otel", raising=False)
    with pytest.raises(SettingsError, match="`otel` extra"):
        register(client, metrics="otel")


def test_cardinality_is_bounded_and_nothing_goes_uncounted(db, client, capsys):
    new_points()
    retries = register(client, metrics="both", max_attempts=1, pacing=False)
    db.throttle(reason="ANewReason", times=None)
    for number in range(1050):
        put(client, f"table-{number}")
    retries.unregister()  # which writes the lines that were held back
    stats, points, lines = retries.stats(), new_points()["dynamo_retry.calls"], emf_lines(capsys)
    assert len(stats.rows) == len(stats.causes) == len(points) == len({line["Table"] for line in lines}) == 1001
    assert sum(line["TroubledCalls"] for line in lines) == 1050
    assert (stats.total.calls, stats.tables["(other)"].calls) == (1050, 50)
    assert {point.attributes["dynamo_retry.reason"] for point in points} == {"(other)"}
    assert len(retries.report().splitlines()) < 150


def test_a_call_that_has_been_retrying_for_ten_seconds_says_so(db, client, retries, caplog):
    db.fail(times=None)
    with deadline(11), pytest.raises(ClientError):
        client.scan(TableName="orders")
    assert re.fullmatch(r"Scan on orders has been retrying for (9|10) s: .* InternalServerError", logged(caplog)[0])


@pytest.mark.parametrize(("size", "hinted"), [(10, False), (300_000, True)])
def test_a_large_request_that_stays_throttled_gets_a_hint(db, client, retries, size, hinted):
    db.throttle(times=None)
    with pytest.raises(ClientError) as caught:
        client.put_item(TableName="orders", Item=KEY | {"pad": {"S": "x" * size}})
    assert ("size" in str(caught.value), "size" in explain(caught.value).advice) == (hinted, hinted)


def test_a_partial_batch_that_is_left_to_the_caller_is_counted_and_unmarked(db, client):
    retries = register(client, complete_batches=False)
    db.partial(0)
    response = client.batch_write_item(RequestItems={"orders": [{"PutRequest": {"Item": KEY}}]})
    assert "DynamoRetry" not in response["ResponseMetadata"]
    assert retries.stats().total.throttles == 1


def test_the_report_shows_what_was_gained(db, client, retries):
    db.partial(1)
    client.batch_write_item(RequestItems={"orders": [{"PutRequest": {"Item": {"pk": {"S": k}}}} for k in "abc"]})
    db.lose_reply()
    with pytest.raises(OutcomeUnknown):
        client.delete_item(TableName="orders", Key=KEY, ReturnValues="ALL_OLD")
    gains = ["1 call succeeded after a retry", "2 batch entries finished after a partial reply", "1 write not sent"]
    assert "\n  ".join(["Gained:", *gains]) in retries.report()


@pytest.mark.parametrize("in_lambda", [False, True])
def test_emf_writes_a_line_a_second_outside_lambda_and_loses_no_count(db, client, capsys, monkeypatch, in_lambda):
    if in_lambda:
        monkeypatch.setenv("AWS_LAMBDA_FUNCTION_NAME", "orders")
    start = clock.now()
    with register(client, metrics="emf"):
        for _ in range(100):
            db.throttle()
            put(client)
    lines = emf_lines(capsys)
    assert len(lines) == 100 if in_lambda else len(lines) <= 2 + clock.now() - start
    assert [sum(line[name] for line in lines) for name in ("TroubledCalls", "Attempts")] == [100, 200]


def test_emf_that_was_held_back_is_written_before_the_process_exits(server):
    server.fail()
    server.fail(after=1)
    code = "import boto3, dynamo_retry; dynamo_retry.register(metrics='emf')\n"
    code += "client = boto3.client('dynamodb'); client.list_tables(); client.list_tables()"
    out = subprocess.check_output([sys.executable, "-c", code], env=server.environ)
    assert [json.loads(line)["Attempts"] for line in out.splitlines()] == [2, 2]


def test_otel_has_what_was_observed(db, client):
    new_points()
    register(client, metrics="otel", enabled="observe")
    db.partial(0)
    client.batch_write_item(RequestItems={"orders": [{"PutRequest": {"Item": KEY}}]})
    (point,) = new_points()["dynamo_retry.unfinished_batches"]
    assert (point.value, point.attributes["dynamo_retry.mode"]) == (1, "observe")

"""The CPU time of a call with the plugin, over that of stock boto3 in the same run.

A loopback server in another process gives fixed replies, so only the client's work is timed. The "no socket" column
gives the same replies from a `before-send` handler, which leaves less other work to hide the plugin's.
"""

import argparse
import asyncio
import contextlib
import gc
import importlib.util
import io
import json
import logging
import multiprocessing
import os
import statistics
import subprocess
import sys
import time
import zlib
from collections.abc import Callable, Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

import boto3
from boto3.dynamodb.types import TypeSerializer
from botocore.awsrequest import AWSResponse
from isolation import isolate

import dynamo_retry
from dynamo_retry import clock

ROWS = [{"pk": f"k{n}", "n": n, "text": "x" * 1000} for n in range(1000)]


def typed(item: dict[str, Any]) -> dict[str, Any]:
    return TypeSerializer().serialize(item)["M"]


REPLIES = {
    operation: json.dumps(reply).encode()
    for operation, reply in {
        "GetItem": {"Item": typed(ROWS[0])},
        "PutItem": {},
        "UpdateItem": {},
        "Query": {"Items": [typed(row) for row in ROWS], "Count": len(ROWS)},
        "BatchWriteItem": {"UnprocessedItems": {}},
        "BatchGetItem": {"Responses": {"t": [typed(row) for row in ROWS[:100]]}, "UnprocessedKeys": {}},
    }.items()
}
THROTTLE = json.dumps({"__type": "x#ProvisionedThroughputExceededException", "message": "Slow down"}).encode()
SETTINGS: dict[str, dict[str, Any]] = {
    "ENABLED=observe": {"enabled": "observe"},
    "PROFILE=web": {"profile": "web"},
    "PROFILE=background": {"profile": "background"},
    "TABLES": {"tables": "t:max_attempts=5"},
    "WRITE_ID": {"write_id": "write_id"},
    "HEDGE=off": {"hedge": "off"},
    "LIMITS": {"limits": "t:read=1000000,t:write=1000000"},
    "LIMITS, of another table": {"limits": "other:read=1"},
    "METRICS=emf": {"metrics": "emf"},
    "METRICS=otel": {"metrics": "otel"},
}
CHECKSUMS = {body: str(zlib.crc32(body)) for body in [*REPLIES.values(), THROTTLE]}


def answer(target: str, attempt: str) -> tuple[int, dict[str, str], bytes]:
    """DeleteItem stands for a call that is throttled once."""
    operation = target.partition(".")[2]
    throttled = operation == "DeleteItem" and attempt.partition("attempt=")[2].split(";")[0] == "1"
    body = THROTTLE if throttled else REPLIES.get(operation, b"{}")
    return 400 if throttled else 200, {"x-amz-crc32": CHECKSUMS[body], "Content-Length": str(len(body))}, body


class Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm, wbufsize = "HTTP/1.1", True, -1

    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["Content-Length"]))
        status, headers, body = answer(self.headers["X-Amz-Target"], self.headers["amz-sdk-request"])
        self.send_response_only(status)
        for header in headers.items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body)


def serve(ports: Any) -> None:
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        ports.put(server.server_port)
        server.serve_forever()


class Raw(io.BytesIO):
    def stream(self) -> Iterator[bytes]:
        yield self.getvalue()


def without_socket(request: Any, **_: Any) -> AWSResponse:
    status, headers, body = answer(*(request.headers[name].decode() for name in ("X-Amz-Target", "amz-sdk-request")))
    return AWSResponse(request.url, status, headers, Raw(body))


def calls(client: Any, value: Callable[[dict[str, Any]], Any]) -> dict[str, Callable[[], Any]]:
    """A resource's own client takes plain values, and does all the work that a Table does."""
    key, large, one = value({"pk": "a"}), value({"pk": "a", "text": "x" * 300_000}), value({":v": 1})
    puts = [{"PutRequest": {"Item": value(row)}} for row in ROWS[:25]]
    keys = [value({"pk": row["pk"]}) for row in ROWS[:100]]
    table = {"TableName": "t", "ExpressionAttributeValues": one}

    def throttled() -> Any:
        clock.sleep(60)  # takes no time here, and lets the last throttle be forgotten
        return client.delete_item(TableName="t", Key=key)

    return {
        "GetItem": lambda: client.get_item(TableName="t", Key=key),
        "UpdateItem": lambda: client.update_item(**table, Key=key, UpdateExpression="ADD n :v"),
        "PutItem, 300 KB": lambda: client.put_item(TableName="t", Item=large),
        "Query, 1 MB": lambda: client.query(**table, KeyConditionExpression="pk = :v"),
        "BatchWriteItem, 25": lambda: client.batch_write_item(RequestItems={"t": puts}),
        "BatchGetItem, 100": lambda: client.batch_get_item(RequestItems={"t": {"Keys": keys}}),
        "throttled once": throttled,
    }


def sync_cases(url: str, socket: bool, settings: dict[str, Any] | None) -> dict[str, Callable[[], Any]]:
    session = boto3.Session()
    if settings is not None:
        dynamo_retry.register(session, **settings)
    if not socket:
        session.events.register("before-send.dynamodb", without_socket)
    client, resource = session.client("dynamodb", endpoint_url=url), session.resource("dynamodb", endpoint_url=url)
    table = resource.Table("t")

    def write() -> None:
        with table.batch_writer() as writer:
            for row in ROWS[:100]:
                writer.put_item(Item=row)

    cases = {f"client: {name}": call for name, call in calls(client, typed).items()}
    cases |= {f"resource: {name}": call for name, call in calls(resource.meta.client, dict).items()}
    return cases | {"batch_writer: 100 items": write}


def async_cases(url: str, stack: contextlib.ExitStack, settings: dict[str, Any] | None) -> dict[str, Callable[[], Any]]:
    from aiobotocore.session import get_session

    session, loop = get_session(), stack.enter_context(contextlib.closing(asyncio.new_event_loop()))
    if settings is not None:
        dynamo_retry.register(session, **settings)
    client = loop.run_until_complete(session.create_client("dynamodb", endpoint_url=url).__aenter__())
    stack.callback(lambda: loop.run_until_complete(client.close()))
    starts = calls(client, typed)

    async def gather() -> None:
        await asyncio.gather(*(starts["GetItem"]() for _ in range(100)))

    everything = starts | {"100 GetItems at once": gather}
    return {f"async: {name}": lambda s=start: loop.run_until_complete(s()) for name, start in everything.items()}


def cpu_seconds(call: Callable[[], Any], times: int) -> float:
    start = time.process_time()
    for _ in range(times):
        call()
    return (time.process_time() - start) / times


def compare(stock: Callable[[], Any], plugin: Callable[[], Any], rounds: int) -> tuple[float, float]:
    """Stock's time, and the median ratio of short rounds taken in turn, which cancels the machine's drift."""
    for call in (stock, plugin):
        cpu_seconds(call, 3)
    times, pairs = max(1, int(0.004 / cpu_seconds(stock, 3))), []
    gc.collect()
    for number in range(rounds):
        step = 1 if number % 2 else -1
        pairs.append([cpu_seconds(call, times) for call in (stock, plugin)[::step]][::step])
    return statistics.median(pair[0] for pair in pairs), statistics.median(pair[1] / pair[0] for pair in pairs)


@contextlib.contextmanager
def no_sleeping() -> Iterator[None]:
    """Backoff costs no CPU, and stock's lasts up to a second."""
    sleep, sleep_async = time.sleep, asyncio.sleep
    time.sleep, asyncio.sleep = lambda _: sleep(0), lambda _: sleep_async(0)
    try:
        yield
    finally:
        time.sleep, asyncio.sleep = sleep, sleep_async


def overridden() -> None:
    with dynamo_retry.override(deadline="2s"):
        pass


def import_milliseconds(statement: str) -> float:
    code = f"import boto3, time; start = time.perf_counter(); {statement}; print(time.perf_counter() - start)"
    return 1000 * statistics.median(float(subprocess.check_output([sys.executable, "-c", code])) for _ in range(9))


def row(name: str, rounds: int, *pairs: tuple[Callable[[], Any], Callable[[], Any]]) -> None:
    with no_sleeping(), open(os.devnull, "w") as nowhere, contextlib.redirect_stdout(nowhere):
        results = [compare(*pair, rounds) for pair in pairs]
    print(f"| {name} | {results[0][0] * 1e6:,.0f} µs | " + " | ".join(f"{ratio:.3f}" for _, ratio in results) + " |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=150)
    parser.add_argument("--only", default="", help="run the cases whose name has this text")
    args = parser.parse_args()
    isolate()
    logging.getLogger("dynamo_retry").setLevel(logging.ERROR)
    ports = multiprocessing.Queue()
    multiprocessing.Process(target=serve, args=[ports], daemon=True).start()
    url = f"http://127.0.0.1:{ports.get(timeout=30)}"

    def rows(label: str, *pairs: Callable[[], tuple[dict[str, Any], dict[str, Any]]], only: Any = None) -> None:
        for name in only or pairs[0]()[0]:
            if args.only in name + label:  # fresh clients each time, so that no case meets another's pacer
                row(name + label, args.rounds, *((stock[name], ours[name]) for stock, ours in (new() for new in pairs)))

    def sync(socket: bool, **settings: Any) -> Callable[[], Any]:
        return lambda: (sync_cases(url, socket, None), sync_cases(url, socket, settings))

    print("| Call | Stock CPU | Plugin / stock | With no socket |\n|---|--:|--:|--:|")
    rows("", sync(True), sync(False))
    if importlib.util.find_spec("opentelemetry.sdk"):
        from opentelemetry import metrics
        from opentelemetry.sdk.metrics import MeterProvider
        from opentelemetry.sdk.metrics.export import InMemoryMetricReader

        metrics.set_meter_provider(MeterProvider([InMemoryMetricReader()]))
    for label, settings in SETTINGS.items():
        only = ["client: GetItem", "resource: UpdateItem"] + ["client: throttled once"] * ("metrics" in settings)
        rows(f", `{label}`", sync(True, **settings), sync(False, **settings), only=only)
    if importlib.util.find_spec("aiobotocore"):
        with contextlib.ExitStack() as stack:

            def asynchronous(settings: dict[str, Any]) -> Callable[[], Any]:
                return lambda: (async_cases(url, stack, None), async_cases(url, stack, settings))

            rows("", asynchronous({}))
            for label, settings in SETTINGS.items():
                rows(f", `{label}`", asynchronous(settings), only=["async: GetItem", "async: UpdateItem"])
    if args.only in "override":
        print(f"\nAn empty `override()` block takes {cpu_seconds(overridden, 10_000) * 1e6:.1f} µs.")
    if args.only in "import":
        print(
            f"\nAfter boto3, `import dynamo_retry` takes {import_milliseconds('import dynamo_retry'):.1f} ms, and with"
        )
        print(f"`register()` {import_milliseconds('import dynamo_retry; dynamo_retry.register()'):.1f} ms.")


if __name__ == "__main__":
    main()

"""Threads, forks, interrupts and clocks."""

import gc
import itertools
import multiprocessing
import os
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from types import SimpleNamespace

import network
import pytest
from botocore.exceptions import ClientError
from timeline import Timeline

from dynamo_retry import clock, override, register
from dynamo_retry.hooks import targets

GET = {"TableName": "orders", "Key": {"pk": {"S": "a"}}, "ConsistentRead": True}
ADD = {"UpdateExpression": "ADD n :one", "ExpressionAttributeValues": {":one": {"N": "1"}}}
PATIENCE = 60  # real seconds, which only a deadlock takes


@pytest.fixture
def restless():
    """Threads switch at nearly every chance."""
    usual = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(usual)


def waiters(retries):
    return sum(pace.waiters for pace in retries.stats().paces)


def test_64_threads_lose_nothing_while_others_register_and_unregister(db, restless):
    session = db.session()
    # Unlimited, because every thread's skipped waits move the one clock.
    settings = {"deadline": "unlimited", "max_attempts": "unlimited"}
    clients, start = [db.client(session) for _ in range(2)], threading.Barrier(67, timeout=PATIENCE)
    db.throttle(chance=0.2)
    db.fail("TransactionConflictException", chance=0.1)  # stock botocore would not retry it

    def work(number):
        start.wait()
        for _ in range(4):
            clients[number % 2].update_item(TableName="orders", Key={"pk": {"S": str(number % 8)}}, **ADD)

    def churn(target):
        start.wait()
        for _ in range(200):
            with register(target, **settings) as passing:
                time.sleep(0.001)
                passing.report()
            if all(worker.done() for worker in workers):
                return

    with register(**settings) as base, ThreadPoolExecutor(67) as pool:
        workers = [pool.submit(work, number) for number in range(64)]
        churners = [pool.submit(churn, target) for target in (session, *clients)]
        for future in workers + churners:
            future.result(PATIENCE)
        assert waiters(base) == 0
    assert [item["n"] for item in db.items("orders")] == [32] * 8
    assert db.counts.refused > 20


def test_threads_that_make_a_clients_first_call_together_are_all_counted(db, restless):
    client, start = db.client(), threading.Barrier(16, timeout=PATIENCE)
    retries = register(client)
    with ThreadPoolExecutor(16) as pool:
        list(pool.map(lambda _: (start.wait(), [client.get_item(**GET) for _ in range(3)]), range(16)))
    assert retries.stats().total.calls == len(db.requests) == 48


def test_the_search_for_clients_does_not_break_a_tuple_that_is_being_built(monkeypatch):
    """CPython cannot resize a tuple that someone else holds, as the list from `gc.get_objects()` would."""
    inside, resume = threading.Event(), threading.Event()

    def parts():
        inside.set()
        resume.wait(PATIENCE)
        yield from range(100)

    def pausing(search):
        def paused(*args):
            found = search(*args)
            resume.set()
            built.exception(PATIENCE)
            return found

        return paused

    for name in "get_objects", "get_referrers":
        monkeypatch.setattr(gc, name, pausing(getattr(gc, name)))
    with ThreadPoolExecutor(1) as pool:
        built = pool.submit(tuple, parts())
        inside.wait(PATIENCE)
        register().unregister()
        assert resume.is_set()
        assert len(built.result()) == 100


def test_the_heap_is_searched_once_for_sessions_and_clients(db, monkeypatch):
    clients, searches, search = [db.client() for _ in range(3)], [], gc.get_referrers
    monkeypatch.setattr(gc, "get_referrers", lambda *classes: searches.append(1) or search(*classes))
    with register() as retries:
        for client in clients:
            client.get_item(**GET)
    assert (len(searches), retries.stats().total.calls) == (1, 3)


def test_a_throttled_put_is_resent_as_first_sent_though_its_item_has_changed(db):
    client, item = db.client(), {"pk": {"S": "a"}, "n": {"N": "1"}}
    register(client).subscribe(lambda _: item.update(n=None))  # as another thread might, between attempts
    db.throttle(times=3)
    client.put_item(TableName="orders", Item=item)
    assert db.items("orders") == [{"pk": "a", "n": 1}]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_child_starts_afresh_though_threads_wait_at_a_pacer_and_hold_the_locks(db, monkeypatch):
    client, asleep, wake = db.client(), threading.Semaphore(0), threading.Event()
    retries, sleep = register(client, limits="orders:read=1", deadline="unlimited"), clock.sleep
    now, frozen = clock.now, clock.now()
    monkeypatch.setattr(clock, "now", lambda: now() if wake.is_set() else frozen)
    monkeypatch.setattr(clock, "sleep", lambda seconds: (asleep.release(), wake.wait(PATIENCE), sleep(seconds)))
    client.get_item(**GET)

    def hold_locks():
        with retries._governor.state.flow._lock, targets._lock:
            clock.sleep(0)

    def child():
        assert (retries.stats().total.calls, retries.stats().paces) == (0, ())
        assert "DynamoRetry" not in client.get_item(**GET)["ResponseMetadata"]
        register(client).unregister()

    with ThreadPoolExecutor(5) as pool:
        try:
            calls = [pool.submit(client.get_item, **GET) for _ in range(4)]
            assert all(asleep.acquire(timeout=PATIENCE) for _ in calls)
            assert waiters(retries) == 4
            pool.submit(hold_locks)
            assert asleep.acquire(timeout=PATIENCE)
            process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
            process.start()
            process.join(PATIENCE)
            process.kill()
        finally:
            wake.set()
        assert process.exitcode == 0
        assert all(call.result(PATIENCE)["ResponseMetadata"]["DynamoRetry"]["Waited"] > 0 for call in calls)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_children_do_not_share_their_parents_tls_connection(server):
    with network.tls(server.endpoint_url) as (url, certificate):
        client = server.client(endpoint_url=url, verify=certificate)
        register(client)
        client.get_item(**GET)
        for _ in range(2):
            add = partial(client.update_item, TableName="orders", Key=GET["Key"], **ADD)
            child = multiprocessing.get_context("fork").Process(target=add, daemon=True)
            child.start()
            child.join(PATIENCE)
            assert child.exitcode == 0
        assert client.get_item(**GET)["Item"]["n"] == {"N": "2"}
    assert [request.connection for request in server.requests] == [1, 2, 3, 1]


@pytest.mark.parametrize("place", ["backoff", "pacer", "gate"])
def test_an_interrupt_ends_a_wait_and_gives_up_its_place(db, monkeypatch, place):
    client, timeline = db.client(), Timeline(monkeypatch)
    retries = register(client, limits="orders:read=1" if place == "pacer" else None, jitter="none")
    client.get_item(**GET)
    if place == "backoff":
        db.throttle()
    elif place == "gate":
        db.fail(times=12)
        for _ in range(12):
            with override(max_attempts=1), pytest.raises(ClientError):
                client.get_item(**GET)
    before = len(db.requests)
    with monkeypatch.context() as patch:
        patch.setattr(clock, "sleep", lambda _: signal.default_int_handler(signal.SIGINT, None))
        with pytest.raises(KeyboardInterrupt) as interrupt:  # which keeps its frames alive, as a REPL does
            client.get_item(**GET)
    assert interrupt.traceback
    assert len(db.requests) - before == (place == "backoff")
    assert waiters(retries) == 0
    assert timeline.timed(client.get_item, **GET) == pytest.approx({"backoff": 0, "pacer": 1, "gate": 0.25}[place])


@pytest.mark.parametrize("jump", [-86400, 86400])
def test_a_wall_clock_that_jumps_moves_no_deadline_and_no_pacer(db, monkeypatch, jump):
    client, steps = db.client(), itertools.count(time.time(), jump)
    register(client, limits="orders:read=0.01", deadline=1000, base_delay=10, max_delay=10, jitter="none")
    monkeypatch.setattr(time, "time", lambda: next(steps))
    start = clock.now()
    for _ in range(3):
        client.get_item(**GET)
    assert 100 <= clock.now() - start < 300
    db.fail("LimitExceededException", times=None)
    with pytest.raises(ClientError) as caught:
        client.list_tables()
    notes = caught.value.response["ResponseMetadata"]["DynamoRetry"]
    assert notes["Stopped"] == "deadline"
    assert 900 < notes["Elapsed"] < 1100


def test_1000_waiting_threads_do_not_spin_and_keep_their_order(db, monkeypatch):
    client, timeline, served = db.client(), Timeline(monkeypatch), []
    retries = register(client, limits="orders:read=200")
    reply = SimpleNamespace(url="", status_code=200, headers={}, content=b"{}")
    client.meta.events.register("before-send", lambda **_: reply)

    def call(number):
        client.get_item(**GET)
        served.append(number)

    *_, queued = timeline.together(*[partial(call, number) for number in range(1000)], partial(waiters, retries))
    assert queued > 950
    assert served == list(range(1000))
    assert timeline.wake_ups < 12 * 1000  # over as much as five seconds each


def test_there_is_no_background_thread(db, monkeypatch):
    started = []
    monkeypatch.setattr(threading.Thread, "start", lambda thread: started.append(thread))
    db.capacity("orders", read=2)
    with register(limits="orders:read=50") as retries:
        client = db.client()
        db.reset()
        db.fail(times=12)
        for _ in range(10):
            client.get_item(**GET)
        assert retries.stats().total.attempts > 22
    assert started == []

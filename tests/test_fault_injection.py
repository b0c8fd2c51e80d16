"""Mixed operations on several threads, under random faults, checked against what was stored.

FAULT_INJECTION_OPERATIONS and FAULT_INJECTION_SEED set the size and the seed; `pytest -s` prints the tally.
The seed fixes each thread's choices and the sequence of faults. Which request meets which fault is up to the scheduler.
"""

import os
import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from dynamo_retry import BatchIncomplete, clock, explain, override, register
from dynamo_retry.testing import FakeDynamoDB

OPERATIONS = int(os.environ.get("FAULT_INJECTION_OPERATIONS", "800"))
SEED = int(os.environ.get("FAULT_INJECTION_SEED", "1"))
THREADS = 4
TIMEOUT = 0.5  # the client's own, over HTTP

ALLOWED = {"acknowledged": {1}, "unknown": {0, 1}, "refused": {0}}  # how often a write may have been applied
ADD = {"UpdateExpression": "ADD n :one", "ExpressionAttributeValues": {":one": 1}}

pytestmark = [pytest.mark.usefixtures("instant_retries"), pytest.mark.timeout(120 + OPERATIONS // 20)]


def inject_faults(db, http):
    """Over HTTP times are real, so they are short. Only there are reads hedged."""
    timeout = TIMEOUT if http else 60
    db.stall(timeout / 10, chance=0.03)
    db.stall(timeout * 1.1, operation="TransactWriteItems", chance=0.01)  # it arrives after its client has left
    db.partial(processed=2, chance=0.3)
    db.cancel("TransactionConflict", chance=0.05)
    db.cancel("ThrottlingError", chance=0.02)
    db.fail("TransactionInProgressException", applied=True, operation="TransactWriteItems", chance=0.02)
    db.fail("TransactionConflictException", operation="UpdateItem", chance=0.03)
    db.fail("AccessDeniedException", chance=0.01)
    db.throttle(chance=0.05)
    if not http:
        db.refuse(chance=0.02)
    for applied in (False, True):
        db.fail("InternalServerError", applied=applied, chance=0.02)
        db.fail("ServiceUnavailable", applied=applied, chance=0.01)
        db.reset(applied=applied, chance=0.02)
        db.hang(applied=applied, chance=0.003)
        for how in ("checksum", "cut-off", "html"):
            db.corrupt(how, applied=applied, chance=0.005)


def verdict_on(error):
    return "unknown" if explain(error).outcome_unknown else "refused"


class Worker:
    """Every write but the shared counter's has an item of its own, whose `n` says how often it was applied."""

    def __init__(self, client, number):
        self.client, self.random = client, random.Random(f"{SEED}/{number}")
        self.keys = (f"{number}/{serial}" for serial in range(10**9))
        self.verdicts, self.deletes, self.shared, self.pairs = {}, {}, Counter(), []
        self.present = []  # keys that are known to be stored
        self.claims = []  # for each contested item in turn, this worker's write id and its verdict
        self.problems = []

    def run(self, operations, modes):
        choose = self.random.choice
        steps = [self.add, self.add_shared, self.put, self.create, self.versioned, self.delete, self.transaction]
        steps += [self.statement, self.statements, self.batch_write, self.batch_get, self.claim, self.get]
        for _ in range(operations):
            # Few attempts make calls give up, in every state that they can be in.
            attempts = choose([1, 2, 3, "unlimited", "unlimited"])
            with override(unsafe_writes=choose(modes), max_attempts=attempts, pacing=choose([True, False])):
                choose(steps)()

    def attempt(self, method, **request):
        try:
            method(**request)
        except (ClientError, BotoCoreError) as error:
            if explain(error).code in ("ConditionalCheckFailedException", "DuplicateItemException"):
                self.problems.append(f"{method.__name__} failed against its own write")
            return verdict_on(error)
        return "acknowledged"

    def note(self, key, verdict):
        self.verdicts[key] = verdict
        if verdict == "acknowledged":
            self.present.append(key)

    def update(self, **request):
        key = next(self.keys)
        self.note(key, self.attempt(self.client.update_item, TableName="orders", Key={"pk": key}, **request))

    def add(self):
        self.update(**ADD)

    def versioned(self):
        self.update(
            **ADD | {"UpdateExpression": "SET v = :one ADD n :one"}, ConditionExpression="attribute_not_exists(v)"
        )

    def add_shared(self):
        self.shared[self.attempt(self.client.update_item, TableName="orders", Key={"pk": "shared"}, **ADD)] += 1

    def put(self, **request):
        key = next(self.keys)
        self.note(key, self.attempt(self.client.put_item, TableName="orders", Item={"pk": key, "n": 1}, **request))

    def create(self):
        self.put(ConditionExpression="attribute_not_exists(pk)")

    def claim(self):
        """All the workers try to create the same items, with equal contents but for the write id."""
        key, wid = {"pk": f"contested/{len(self.claims)}"}, next(self.keys)
        request = {"TableName": "orders", "ConditionExpression": "attribute_not_exists(pk)"}
        update = {"UpdateExpression": "SET wid = :wid, n = :one", "ExpressionAttributeValues": {":wid": wid, ":one": 1}}
        try:
            if self.random.random() < 0.5:
                self.client.put_item(**request, Item=key | {"n": 1, "wid": wid})
            else:
                self.client.update_item(**request, **update, Key=key)
            self.claims.append((wid, "acknowledged"))
        except (ClientError, BotoCoreError) as error:
            self.claims.append((wid, verdict_on(error)))

    def get(self):
        key = self.random.choice(self.present or ["-"])
        with suppress(ClientError, BotoCoreError):
            item = self.client.get_item(TableName="orders", Key={"pk": key}).get("Item", {"pk": "-"})
            if item["pk"] != key:
                self.problems.append(f"a read of {key} gave {item}")

    def delete(self):
        if not self.present:
            return self.put()
        key = self.present.pop()
        self.deletes[key] = self.attempt(self.client.delete_item, TableName="orders", Key={"pk": key})
        return None

    def transaction(self):
        pair = next(self.keys), next(self.keys)
        actions = [{"Update": {"TableName": "orders", "Key": {"pk": key}, **ADD}} for key in pair]
        self.verdicts |= dict.fromkeys(pair, self.attempt(self.client.transact_write_items, TransactItems=actions))
        self.pairs.append(pair)

    def statement(self):
        key = next(self.keys)
        self.note(key, self.attempt(self.client.execute_statement, **insert(key)))

    def statements(self):
        keys = [next(self.keys) for _ in range(4)]
        try:
            results = self.client.batch_execute_statement(Statements=list(map(insert, keys)))["Responses"]
        except (ClientError, BotoCoreError) as error:
            self.verdicts |= dict.fromkeys(keys, verdict_on(error))
            return
        for key, result in zip(keys, results, strict=True):
            code = result.get("Error", {}).get("Code")
            self.note(key, {None: "acknowledged", "InternalServerError": "unknown"}.get(code, "refused"))

    def batch_write(self):
        keys, left, verdict = [next(self.keys) for _ in range(5)], [], None
        try:
            puts = [{"PutRequest": {"Item": {"pk": key, "n": 1}}} for key in keys]
            self.client.batch_write_item(RequestItems={"orders": puts})
        except BatchIncomplete as error:
            left, verdict = [put["PutRequest"]["Item"]["pk"] for put in error.unprocessed["orders"]], verdict_on(error)
        except (ClientError, BotoCoreError) as error:
            left, verdict = keys, verdict_on(error)
        for key in keys:
            self.note(key, verdict if key in left else "acknowledged")

    def batch_get(self):
        wanted = self.present[-5:]
        try:
            reply = self.client.batch_get_item(RequestItems={"orders": {"Keys": [{"pk": k} for k in [*wanted, "-"]]}})
            rows = reply["Responses"]["orders"]
        except BatchIncomplete as error:
            rows = error.partial["Responses"].get("orders", []) + error.unprocessed["orders"]["Keys"]
        except (ClientError, BotoCoreError):
            return
        if sorted(row["pk"] for row in rows if row["pk"] != "-") != sorted(wanted):
            self.problems.append(f"a batch read of {wanted} gave {rows}")

    def check(self, stored, winners):
        for wid, verdict in self.claims:
            if (wid in winners) not in ALLOWED[verdict]:
                yield f"the claim {wid} was {verdict}, and {'won' if wid in winners else 'lost'}"
        for key, verdict in self.verdicts.items():
            allowed = {1 - times for times in ALLOWED[self.deletes[key]]} if key in self.deletes else ALLOWED[verdict]
            if stored[key] not in allowed:
                yield f"{key} was {verdict} (its delete: {self.deletes.get(key)}), and is there {stored[key]} times"
        yield from (f"half of the transaction on {a} and {b}" for a, b in self.pairs if stored[a] != stored[b])
        yield from self.problems


def insert(key):
    return {"Statement": "INSERT INTO orders VALUE {'pk': ?, 'n': ?}", "Parameters": [key, 1]}


def run(operations, modes, http=False):
    """Returns what went wrong, and the tally of writes by verdict."""
    with FakeDynamoDB(http, seed=SEED, record=False) as db:
        db.create_table("orders")
        inject_faults(db, http)
        client = db.resource(config=Config(read_timeout=TIMEOUT if http else 60)).meta.client
        workers = [Worker(client, number) for number in range(THREADS)]
        with register(client, write_id="wid", hedge=TIMEOUT / 20) as retries, ThreadPoolExecutor(THREADS) as pool:
            list(pool.map(lambda worker: worker.run(operations // THREADS, modes), workers))
    clock.sleep(100)  # for what is still on its way
    items = db.items("orders")
    stored, winners = Counter({item["pk"]: item["n"] for item in items}), {item.get("wid") for item in items}
    problems = [problem for worker in workers for problem in worker.check(stored, winners)]
    shared = sum((worker.shared for worker in workers), Counter())
    if not 0 <= stored["shared"] - shared["acknowledged"] <= shared["unknown"]:
        problems.append(f"the shared counter is {stored['shared']} after {shared}")
    tally = shared + Counter(v for w in workers for _, v in [*w.verdicts.items(), *w.deletes.items(), *w.claims])
    total = retries.stats().total
    print(f"\n{operations} operations, {db.counts.requests} requests, {total.hedges} hedges, writes {dict(tally)}")
    return problems, tally


@pytest.mark.parametrize("http", [False, True], ids=["in process", "over HTTP"])
def test_what_callers_are_told_is_true_of_the_stored_data(http):
    problems, tally = run(OPERATIONS // (4 if http else 1), ["raise", "strict", "transact"], http)
    assert problems == []
    assert tally.keys() == ALLOWED.keys()
    assert tally["acknowledged"] > tally.total() / 3


def test_the_check_catches_blind_resending():
    problems, _ = run(500, ["resend"])
    assert problems

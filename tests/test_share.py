"""Processes that share a table and never talk, simulated over `flow/` alone: minutes of traffic in a blink."""

import heapq
import random
from collections import Counter

import pytest

from dynamo_retry.flow.demand import WRITE, Scope
from dynamo_retry.flow.line import Price
from dynamo_retry.flow.pacer import Load
from dynamo_retry.flow.pacers import Pacers
from dynamo_retry.policy.classification import THROUGHPUT_EXCEEDED, Failure, Kind

SCOPE, THROTTLE = Scope("orders", None, WRITE), Failure(Kind.THROTTLE, THROUGHPUT_EXCEEDED)


class Fleet:
    """A table's bucket, and workers that write to it as fast as their process's pacer lets them."""

    def __init__(self, rate, seed=0):
        self.rate, self.now, self._random = rate, 0.0, random.Random(seed)
        self._balance = self._counted_at = 0.0
        self._due, self._processes = [], 0

    def start(self, processes, workers=2):
        for name in range(self._processes, self._processes + processes):
            pacers = Pacers()
            for worker in range(workers):
                heapq.heappush(
                    self._due, (self.now + self._random.random() / 10, name, worker, self._work(name, pacers))
                )
        self._processes += processes

    def keep(self, processes):
        self._due = sorted(each for each in self._due if each[1] < processes)

    def run(self, seconds):
        """Afterwards `used`, `refused` and `fairness` describe these seconds."""
        self.units, self._outcomes, end = Counter(), Counter(), self.now + seconds
        while self._due[0][0] < end:
            self.now, name, worker, steps = self._due[0]
            heapq.heapreplace(self._due, (self.now + next(steps), name, worker, steps))
        shares = [self.units[name] for name in {each[1] for each in self._due}]
        self.used = sum(shares) / seconds / self.rate
        self.refused = self._outcomes[False] / self._outcomes.total()
        self.fairness = sum(shares) ** 2 / len(shares) / sum(share**2 for share in shares)  # Jain's: 1 is equal shares

    def _work(self, name, pacers):
        load, failures = Load(1, 1), 0
        while True:
            pacer = pacers.by_scope.get(SCOPE)
            if paced := bool(pacer and pacer.is_pacing):
                ticket = pacer.line.join(1, Price(), self.now, retry=failures > 0)
                while wait := pacer.line.wait(ticket, self.now):
                    yield wait if wait < 0.1 else wait / 2
            sent_at, accepted = self.now, self._admit(name)
            yield self._random.uniform(0.004, 0.008)
            if accepted:
                failures = 0
                if pacer:
                    pacer.accepted(load, sent_at, paced, self.now)
            else:
                pacer = pacers.pacer_for(SCOPE, 1 / 0.05, sent_at, self.now)
                pacer.refused(load, Load(), THROTTLE, sent_at, paced, self.now)
                yield self._random.uniform(0, min(5, 0.05 * 2**failures))
                failures += 1

    def _admit(self, name):
        self._balance = min(self.rate, self._balance + (self.now - self._counted_at) * self.rate)
        self._counted_at, accepted = self.now, self._balance > 0
        self._outcomes[accepted] += 1
        self._balance -= accepted
        self.units[name] += accepted
        return accepted


@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.parametrize(
    ("rate", "processes", "most_refused"),
    [(2, 1, 0.1), (20, 1, 0.03), (200, 1, 0.01), (20, 4, 0.1), (100, 4, 0.04), (100, 24, 0.12)],
)
def test_a_fleet_uses_all_the_capacity_wastes_little_and_starves_no_one(rate, processes, most_refused, seed):
    fleet = Fleet(rate, seed)
    fleet.start(processes)
    fleet.run(15)
    fleet.run(30)
    assert fleet.used > 0.95
    assert fleet.refused < most_refused
    assert fleet.fairness > 0.75


def test_newcomers_get_their_share_from_a_process_that_had_it_all():
    fleet = Fleet(60)
    fleet.start(1)
    fleet.run(20)
    fleet.start(3)
    fleet.run(150)
    fleet.run(30)
    assert fleet.fairness > 0.9
    assert fleet.used > 0.95


def test_the_last_process_takes_up_what_the_others_leave():
    fleet = Fleet(100)
    fleet.start(8)
    fleet.run(20)
    fleet.keep(1)
    fleet.run(15)
    fleet.run(10)
    assert fleet.used > 0.9


@pytest.mark.parametrize("rate", [10, 250])
def test_a_fleet_follows_a_change_of_capacity(rate):
    fleet = Fleet(50)
    fleet.start(4)
    fleet.run(20)
    fleet.rate = rate
    fleet.run(15)
    fleet.run(15)
    assert fleet.used > 0.9
    assert fleet.refused < 0.2

"""Virtual time for real threads. One runs at a time and the clock moves only when all wait, so runs repeat exactly.

Skipped waits will not do for this: each moves the one shared clock, so ten threads that wait a second would take ten.
"""

import heapq
import itertools
import threading
import time
from types import SimpleNamespace

import botocore.endpoint

from dynamo_retry import clock


class Timeline:
    def __init__(self, monkeypatch):
        self.now, self.wake_ups = 1000.0, 0
        self._sleepers, self._order = [], itertools.count()
        monkeypatch.setattr(clock, "now", lambda: self.now)
        monkeypatch.setattr(clock, "wall", lambda: self.now)
        monkeypatch.setattr(clock, "sleep", self.sleep)
        monkeypatch.setattr(botocore.endpoint, "time", SimpleNamespace(**vars(time) | {"sleep": self.sleep}))  # stock's

    def sleep(self, seconds):
        self.wake_ups += 1
        alarm = self._alarm(seconds + 1e-9)
        self._wake_next()
        alarm.acquire()

    def timed(self, function, *args, **kwargs):
        """The seconds that a call takes."""
        start = self.now
        function(*args, **kwargs)
        return self.now - start

    def together(self, *jobs):
        """Runs each job on a thread, started in this order. Returns their results, or raises the first error."""
        results, errors = [None] * len(jobs), []

        def run(number, alarm):
            alarm.acquire()
            try:
                results[number] = jobs[number]()
            except BaseException as error:
                errors.append(error)
            self._wake_next()

        threads = [threading.Thread(target=run, args=(n, self._alarm(0)), daemon=True) for n in range(len(jobs))]
        for thread in threads:
            thread.start()
        self._wake_next()
        for thread in threads:
            thread.join()
        if errors:
            raise errors[0]
        return results

    def spread(self, function, count, *, threads):
        """Calls `function` with each number below `count`, as a pool would. Returns the seconds that each took."""
        numbers = iter(range(count))
        parts = self.together(*[lambda: [self.timed(function, number) for number in numbers]] * threads)
        return [seconds for part in parts for seconds in part]

    def arrivals(self, function, count, *, every):
        """Calls `function` with each number below `count`, on time however long the others take."""
        return self.together(*[lambda n=n: self.sleep(n * every) or function(n) for n in range(count)])

    def _alarm(self, seconds):
        alarm = threading.Lock()
        alarm.acquire()
        heapq.heappush(self._sleepers, (self.now + seconds, next(self._order), alarm))
        return alarm

    def _wake_next(self):
        if self._sleepers:
            self.now, _, alarm = heapq.heappop(self._sleepers)
            alarm.release()

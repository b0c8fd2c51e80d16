"""A synchronous request on its connection: waits out silence, and races a silent read against a second copy.

There is no helper thread. The copy is sent from inside the first attempt's wait, and watches both sockets in its own.
"""

import math
import selectors
import ssl
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from dynamo_retry import clock
from dynamo_retry.hooks import silence
from dynamo_retry.hooks.wire import Wire
from dynamo_retry.policy.classification import DeadConnection, interruption

_SHORTEST_WAIT = 0.001  # a timeout of zero would mean something else
_LEAST_COPY_CONNECT_TIMEOUT = 0.1


class _CopyWon(BaseException):
    """Unwinds the first attempt. Not an `Exception`, which the HTTP libraries would turn into one of theirs."""


class _FirstAnswered(BaseException):
    """Unwinds the copy."""


class Sending:
    """The first attempt."""

    peer: Any = None  # where a copy connects to
    _connect_seconds = 0.0  # what it took to make its connection, whenever that was
    departed = is_copy = False
    _excused = False

    def __init__(self, wire: Wire, send: Callable[[Any], Any], request: Any) -> None:
        self.wire, self._send, self._request = wire, send, request
        self._cutoff, self._hedge_after = wire.attempt.cutoff, wire.attempt.permit.hedge_after

    def run(self) -> Any:
        token = current.set(self)
        try:
            return self._send(self._request)
        except _CopyWon as won:
            return won.args[0]
        finally:
            current.reset(token)

    def depart(self, connect_seconds: float) -> None:
        self.wire.depart(clock.now())
        self.departed, self._connect_seconds = True, connect_seconds

    def connect_timeout(self) -> float:
        return max(self._cutoff - clock.now(), _SHORTEST_WAIT)

    def fail_to_connect(self) -> None:
        self.wire.fail_to_connect()

    def transfer(self, sock: Any, move: Callable[[Any], int], data: Any, timeout: float, *, reading: bool) -> int:
        """One `recv_into` or `send`. `timeout` is the longest silence; unlike the deadline, each byte restarts it."""
        silent, hedge_after = 0.0, self._hedge_after if reading else math.inf
        limit = timeout if self._cutoff == math.inf else min(timeout, self._time_left())
        until = min(limit, hedge_after, silence.DEAD_SECONDS)
        while True:
            if (count := self._within(max(until - silent, _SHORTEST_WAIT), sock, move, data)) is not None:
                return count
            silent = until
            if silent >= limit:
                raise TimeoutError("timed out")
            if silence.is_dead(sock, silent, self.wire.attempt):
                raise DeadConnection
            if silent >= hedge_after:
                self._hedge_after = hedge_after = math.inf
                start = clock.now()
                if self.wire.take_copy(start) and (count := self._race(sock, data)) is not None:
                    return count
                silent += clock.now() - start
            until = min(limit, hedge_after, silent + silence.until_next_check(silent))

    def _time_left(self) -> float:
        now = clock.now()
        if now >= self._cutoff and not self._excused:  # the reply may have been waiting for this process
            self._cutoff, self._excused = now + silence.GRACE_SECONDS, True
        if now >= self._cutoff:
            raise TimeoutError("the deadline passed while the reply was being read")
        return self._cutoff - now

    def _within(self, seconds: float, sock: Any, move: Callable[[Any], int], data: Any) -> int | None:
        """None if nothing moved."""
        sock.settimeout(seconds)
        try:
            return move(data)
        except TimeoutError as error:
            if error.errno:  # the kernel has given up on the connection
                raise
            return None

    def _race(self, sock: Any, buffer: Any) -> int | None:
        """The first attempt's next bytes, if they come before the copy has ended. None if the copy fails."""
        copy = Copy(self.wire, self._send, self._request, sock, buffer, self._connect_seconds)
        try:
            response = copy.run()
            if self.wire.offer_copy(response, response.content):
                raise _CopyWon(response)
        except _FirstAnswered as answered:
            count: int = answered.args[0]
            return count
        except Exception as error:  # the first attempt still lives, or will now show why it does not
            if own := interruption(error):
                raise own from None
        return None


class Copy(Sending):
    """The second copy of a read."""

    is_copy = True

    def __init__(
        self, wire: Wire, send: Callable[[Any], Any], request: Any, first: Any, buffer: Any, usual: float
    ) -> None:
        """`first` is the first attempt's socket, `buffer` is for its next bytes, and `usual` its time to connect."""
        super().__init__(wire, send, request)
        self._connect_seconds = usual
        self._first, self._buffer, self._hedge_after = [first], buffer, math.inf
        self.peer = silence.peer_of(first)

    def depart(self, connect_seconds: float) -> None:
        self._look_at_first()  # it may have answered while this connected
        self.departed = True

    def connect_timeout(self) -> float:
        """While it connects, the first attempt's reply has to wait."""
        return min(super().connect_timeout(), max(_LEAST_COPY_CONNECT_TIMEOUT, 3 * self._connect_seconds))

    def fail_to_connect(self) -> None:
        pass

    def _within(self, seconds: float, sock: Any, move: Callable[[Any], int], data: Any) -> int | None:
        if move != sock.recv_into:
            return super()._within(seconds, sock, move, data)
        while (count := _without_waiting(sock, data)) is None:
            self._look_at_first()
            with selectors.DefaultSelector() as selector:
                for each in (sock, *self._first):
                    selector.register(each, selectors.EVENT_READ)
                if not selector.select(seconds):
                    return None
        return count

    def _look_at_first(self) -> None:
        """A socket that is readable may only have had TLS records of its own, so it takes a read to know."""
        try:
            count = _without_waiting(self._first[0], self._buffer) if self._first else None
        except OSError:
            count = 0
        if count:
            raise _FirstAnswered(count)
        if count == 0:  # closed, so only the copy is left
            self._first = []


def _without_waiting(sock: Any, buffer: Any) -> int | None:
    sock.settimeout(0)
    try:
        count: int = sock.recv_into(buffer)
    except (BlockingIOError, ssl.SSLWantReadError):
        return None
    return count


current: ContextVar[Sending | None] = ContextVar("dynamo_retry.sending", default=None)

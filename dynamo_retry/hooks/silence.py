"""What to make of a silent connection. Sync and async clients share this.

Silence is not failure: a slow reply and a dead connection look alike, and a request that we stop waiting for can still
be applied. Only the kernel knows whether the peer has acknowledged what we sent.
"""

import contextlib
import socket
import struct
import sys
from typing import Any

from dynamo_retry.engine.steps import Attempt

GRACE_SECONDS = 0.1  # to take what has arrived already, when this process was the slow one
DEAD_SECONDS = 3.0  # by now TCP has sent the request four times
_CHECK_EVERY = 1.0
_BRIEFLY_IDLE, _LONG_IDLE = 5.0, 120.0  # NAT gateways and load balancers forget a connection after 240 to 350 s
_TCP_INFO = struct.Struct("24xI28xI")  # Linux's tcpi_unacked, and tcpi_last_ack_recv in milliseconds


Moment = tuple[float, float]  # by our clock and by the wall's, since ours may stand still while a machine is suspended


def is_too_idle(last_used: Moment, now: Moment, attempt: Attempt, copy: bool) -> bool:
    """An idle connection is often dead, but a new one costs a handshake."""
    idle = max(now[0] - last_used[0], now[1] - last_used[1])
    return idle > _BRIEFLY_IDLE and (copy or idle > _LONG_IDLE or attempt.rules.risks_unknown_outcome(attempt.request))


def until_next_check(silent: float) -> float:
    return DEAD_SECONDS - silent if silent < DEAD_SECONDS else _CHECK_EVERY


def is_dead(sock: Any, silent: float, attempt: Attempt) -> bool:
    """Whether to treat it as reset. A write that cannot be resent has nothing to gain by that, and keeps waiting."""
    if sys.platform != "linux" or silent < DEAD_SECONDS:
        return False
    try:
        unacknowledged, millis = _TCP_INFO.unpack(
            _bare(sock).getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _TCP_INFO.size)
        )
    except (OSError, struct.error):  # a sandbox may not say
        return False
    return unacknowledged > 0 and millis >= 1000 * (DEAD_SECONDS - 0.1) and attempt.rules.may_resend(attempt.request)


def reset_on_close(sock: Any) -> None:
    """After a plain close the kernel would go on sending the request, which could land after the caller's next one."""
    with contextlib.suppress(OSError):  # it may be gone already
        _bare(sock).setsockopt(
            socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("HH" if sys.platform == "win32" else "ii", 1, 0)
        )


def _bare(sock: Any) -> Any:
    """TLS inside a proxy's TLS has a wrapper that is no socket."""
    return getattr(sock, "socket", sock)


def peer_of(sock: Any) -> Any:
    try:
        return _bare(sock).getpeername()[:2]
    except OSError:
        return None

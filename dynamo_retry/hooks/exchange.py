"""A call, together with what the handlers and the sockets have to tell each other about it."""

from contextvars import ContextVar

from dynamo_retry.engine.call import Call
from dynamo_retry.policy.writes import Safety

LATE_SECONDS = 0.1  # signing takes this long only if it has to fetch credentials
_LEAST_TIME = 0.002  # a timer may fire this early


class Exchange(Call):
    owner: object  # the hooks of the client that makes the call
    reply_body = b""
    replied = False  # a reply has arrived, and `needs-retry` has not seen it yet
    damage: Exception | None = None  # why that reply cannot be trusted
    cancelled = False  # that reply was a cancellation, before it was made to look like a plain write's error
    connecting = False  # the attempt failed before there was a connection
    under_way = False  # we have asked for an attempt, and `needs-retry` has not seen its end
    concluded = False
    too_late = False  # the attempt was not sent: its time ran out on the way to the socket

    @property
    def needs_fresh_connection(self) -> bool:
        """Whether a reset could end it in `OutcomeUnknown`."""
        if self.reads or self.safety is Safety.TOKEN:
            return False
        return self.safety is not Safety.REPEATABLE or self.settings.unsafe_writes == "strict"

    def start_late(self, now: float, *, excused: bool) -> None:
        """The attempt was held up in this process, by credentials or by the pool. Raises if its time is gone.

        An excused delay does not count against the default deadline. One that somebody asked for always holds.
        """
        if excused and self.settings.deadline == "auto":
            self.restart_deadline(self.progressed_at + now - self.sent_at)
        if self.latest_start(now) - now < _LEAST_TIME:
            self.too_late = True
            raise TimeoutError("too little time was left to send the request")
        self.begin_attempt(now)


# `before-parse` and the sockets are not given the request's context.
current: ContextVar[Exchange | None] = ContextVar("dynamo_retry.exchange", default=None)

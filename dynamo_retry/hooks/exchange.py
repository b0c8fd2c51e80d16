"""A call, together with what the handlers and the sockets have to tell each other about it."""

from contextvars import ContextVar

from dynamo_retry.engine.call import Call


class Exchange(Call):
    owner: object  # the hooks of the client that makes the call
    reply_body = b""
    replied = False  # a reply has arrived, and `needs-retry` has not seen it yet
    damage: Exception | None = None  # why that reply cannot be trusted
    cancelled = False  # that reply was a cancellation, before it was made to look like a plain write's error
    connecting = False  # the attempt failed before there was a connection
    closing = False  # the next attempt is not sent: it only carries a batch's results back


# `before-parse` and the sockets are not given the request's context.
current: ContextVar[Exchange | None] = ContextVar("dynamo_retry.exchange", default=None)

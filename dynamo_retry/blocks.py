"""`deadline()` and `override()`: what holds for the calls inside a block."""

import functools
import inspect
import math
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Protocol, TypeVar, cast, overload

from dynamo_retry import clock, parsing
from dynamo_retry.errors import SettingsError
from dynamo_retry.settings import Duration, Keywords, from_keywords

if TYPE_CHECKING:
    from typing_extensions import Unpack

Function = TypeVar("Function", bound=Callable[..., Any])

_LAMBDA_RESERVE = 0.5


class LambdaContext(Protocol):
    """The part of a Lambda handler's context that tells the time."""

    def get_remaining_time_in_millis(self) -> int: ...


class Block:
    """One open block, linked to the one around it. `end` and `changes` are the combined effect of them all."""

    def __init__(self, outer: "Block | None", opener: "Opener", own_end: float) -> None:
        self.outer, self.opener, self.own_end = outer, opener, own_end
        self.end: float = min(own_end, outer.end) if outer else own_end
        self.changes: Mapping[str, Any] = {**outer.changes, **opener.changes} if outer else opener.changes
        self.key = repr(self.changes) if self.changes else None  # equal changes share their cached rules

    def without(self, opener: "Opener") -> "Block | None":
        """The same blocks but the innermost of this opener's. A generator can close its block out of turn."""
        if self.opener is opener:
            return self.outer
        return Block(self.outer and self.outer.without(opener), self.opener, self.own_end)


current: ContextVar[Block | None] = ContextVar("dynamo_retry.block", default=None)


class Opener:
    """Opens a block, as a context manager or a decorator. It keeps no state, so threads and tasks can share one."""

    def __init__(self, changes: Mapping[str, Any]) -> None:
        self.changes = changes

    def __enter__(self) -> None:
        current.set(Block(current.get(), self, self._end()))

    def __exit__(self, *_: object) -> None:
        block = current.get()
        current.set(block and block.without(self))

    def __call__(self, function: Function) -> Function:
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError("a generator runs after its call has returned: put a `with` block around the loop over it")

        @functools.wraps(function)
        def limited(*args: Any, **kwargs: Any) -> Any:
            with self._for_arguments(*args, *kwargs.values()):
                return function(*args, **kwargs)

        @functools.wraps(function)
        async def limited_async(*args: Any, **kwargs: Any) -> Any:
            with self._for_arguments(*args, *kwargs.values()):
                return await function(*args, **kwargs)

        return cast(Function, limited_async if inspect.iscoroutinefunction(function) else limited)

    def _end(self) -> float:
        return math.inf

    def _for_arguments(self, *arguments: Any) -> "Opener":
        return self


class TimeLimit(Opener):
    """What `deadline()` returns."""

    def __init__(self, limit: float | LambdaContext | None, reserve: float | None) -> None:
        super().__init__({})
        self._limit, self._reserve = limit, reserve

    def _end(self) -> float:
        if self._limit is None:
            raise TypeError("deadline() needs seconds or a Lambda context, unless it decorates a Lambda handler")
        if isinstance(self._limit, (int, float)):
            return clock.now() + self._limit - (self._reserve or 0)
        millis = self._limit.get_remaining_time_in_millis()
        if not isinstance(millis, (int, float)):  # a test's bare Mock
            return math.inf
        return clock.now() + millis / 1000 - (_LAMBDA_RESERVE if self._reserve is None else self._reserve)

    def _for_arguments(self, *arguments: Any) -> "TimeLimit":
        if self._limit is not None:
            return self
        context = next(filter(_is_lambda_context, reversed(arguments)), None)
        if context is None and len(arguments) < 2:
            raise TypeError("a bare @deadline is for a Lambda handler(event, context); elsewhere give it seconds")
        # Tests often call handler(event, None).
        return TimeLimit(math.inf if context is None else context, self._reserve)


def override(**settings: "Unpack[Keywords]") -> Opener:
    """Other settings for the calls inside, as a context manager or a decorator."""
    return Opener(from_keywords(settings))


@overload
def deadline(limit: Duration | LambdaContext | None = None, reserve: Duration | None = None) -> TimeLimit: ...
@overload
def deadline(limit: Function, reserve: Duration | None = None) -> Function: ...
def deadline(limit: Any = None, reserve: Duration | None = None) -> Any:
    """One time limit for all the calls inside, as a context manager or a decorator. Nesting only shortens it.

    `limit` is a duration or a Lambda context. Without it, the decorated Lambda handler's context argument is read.
    `reserve` is kept back from the limit; from a Lambda's time it is half a second unless given.
    """
    kept = None if reserve is None else _seconds("reserve", reserve)
    if limit is None or _is_lambda_context(limit):
        return TimeLimit(limit, kept)
    if callable(limit):
        return TimeLimit(None, kept)(limit)
    if isinstance(limit, timedelta):
        limit = limit.total_seconds()
    # A computed "time left" may be negative or infinite.
    exact = type(limit) in (int, float) and not math.isnan(limit)
    return TimeLimit(limit if exact else _seconds("limit", limit), kept)


def _is_lambda_context(value: object) -> bool:
    return hasattr(value, "get_remaining_time_in_millis")


def _seconds(name: str, value: object) -> float:
    try:
        return parsing.duration(value)
    except ValueError:
        raise SettingsError(
            f"the deadline's {name} is {value!r}, but must be a duration such as 2 or '250ms'"
        ) from None

"""The library's exceptions. All of them pickle, and none puts item data in its message."""

from typing import Any

from botocore.exceptions import BotoCoreError, ClientError


class SettingsError(ValueError):
    """A setting has a value, or a name, that the library does not accept."""


class OutcomeUnknown(ClientError):  # type: ignore[misc]
    """A write may or may not have been applied.

    `item` is the item as now stored, if a resend failed its condition under `ReturnValuesOnConditionCheckFailure`.
    """

    def __init__(self, error_response: dict[str, Any], operation_name: str, item: dict[str, Any] | None = None) -> None:
        super().__init__(error_response, operation_name)
        self.item = item

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.response, self.operation_name), vars(self)


class BatchIncomplete(ClientError):  # type: ignore[misc]
    """A batch stopped with part of its work done, or possibly done.

    `unprocessed` can be passed as `RequestItems` as it is. `partial` is the merged response so far.
    """

    def __init__(
        self, error_response: dict[str, Any], operation_name: str, unprocessed: dict[str, Any], partial: dict[str, Any]
    ) -> None:
        super().__init__(error_response, operation_name)
        self.unprocessed = unprocessed
        self.partial = partial

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.response, self.operation_name, self.unprocessed, self.partial), vars(self)


class DeadlineExceeded(BotoCoreError, TimeoutError):  # type: ignore[misc]
    """A call ran out of time before it sent anything."""

    fmt = "{operation_name} was not sent: {cause}"

    def __init__(self, *, operation_name: str, cause: str) -> None:
        BotoCoreError.__init__(self, operation_name=operation_name, cause=cause)

    def __reduce__(self) -> tuple[Any, ...]:
        return *BotoCoreError.__reduce__(self), vars(self)

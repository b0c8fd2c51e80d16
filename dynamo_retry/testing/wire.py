"""Replies and errors as DynamoDB spells them, and what a transport should do with them."""

import json
import os
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

Json = dict[str, Any]

REGION = "us-east-1"
ACCOUNT = "123456789012"
CRC = "x-amz-crc32"
DRIP_INTERVAL = 0.05
DRIP_BYTES = 40  # the rest follows at once, so that a large reply ends too

PROVISIONED = "ProvisionedThroughputExceeded"
KEY_RANGE = "KeyRangeThroughputExceeded"
LIMITS = {  # the code and message that each limit arrives with
    PROVISIONED: (
        "ProvisionedThroughputExceededException",
        "The level of configured provisioned throughput for the table was exceeded.",
    ),
    KEY_RANGE: ("ThrottlingException", "Throughput exceeds the current capacity of your table or index: a hot key."),
    "AccountLimitExceeded": ("RequestLimitExceeded", "Throughput exceeds the current limit for your account."),
    "MaxOnDemandThroughputExceeded": (
        "ThrottlingException",
        "Throughput exceeds the maximum OnDemandThroughput configured on table or index.",
    ),
}

_STATUSES = {
    "InternalServerError": 500,
    "InternalFailure": 500,
    "BadGateway": 502,
    "ServiceUnavailable": 503,
    "ServiceUnavailableException": 503,
    "GatewayTimeout": 504,
    "RequestTimeout": 408,
    "RequestTimeoutException": 408,
    "ReplicatedWriteConflictException": 409,
    "RequestEntityTooLarge": 413,
    "TooManyRequestsException": 429,
}
_NAMESPACES = {
    "ThrottlingException": "com.amazon.coral.availability",
    "ValidationException": "com.amazon.coral.validate",
    "AccessDeniedException": "com.amazon.coral.service",
    "ExpiredTokenException": "com.amazon.coral.service",
    "IncompleteSignatureException": "com.amazon.coral.service",
    "InvalidSignatureException": "com.amazon.coral.service",
    "MissingAuthenticationTokenException": "com.amazon.coral.service",
    "SerializationException": "com.amazon.coral.service",
    "UnknownOperationException": "com.amazon.coral.service",
    "UnrecognizedClientException": "com.amazon.coral.service",
}
_CAPITAL_MESSAGE = {
    "IdempotentParameterMismatchException",
    "TransactionCanceledException",
    "TransactionInProgressException",
}


@dataclass(frozen=True)
class Reply:
    status: int = 200
    body: bytes = b""
    headers: Mapping[str, str] = field(default_factory=dict)
    delivery: Literal["whole", "cut-off", "drip", "reset", "hang", "refuse"] = "whole"
    delay: float = 0.0
    late: "Callable[[], Reply] | None" = None  # runs the request once the delay is over, and gives the real reply


# How a transport asks for a reply: the request's headers, its body and the connection's number.
Responder = Callable[[Mapping[str, str], bytes, int], Reply]


def json_reply(document: Json, status: int = 200, headers: Mapping[str, str] | None = None) -> Reply:
    body = json.dumps(document, separators=(",", ":")).encode()
    usual = {
        "Content-Type": "application/x-amz-json-1.0",
        "x-amzn-RequestId": os.urandom(26).hex().upper(),
        CRC: str(zlib.crc32(body)),
    }
    if headers:
        given = {name.lower() for name in headers}
        usual = {name: value for name, value in usual.items() if name.lower() not in given} | dict(headers)
    return Reply(status, body, usual)


class ServiceError(Exception):
    def __init__(self, code: str, message: str, members: Json | None = None, status: int | None = None) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.members = members or {}
        self.status = status or _STATUSES.get(code, 400)

    def reply(self, headers: Mapping[str, str] | None = None) -> Reply:
        namespace = _NAMESPACES.get(self.code, "com.amazonaws.dynamodb.v20120810")
        message = "Message" if self.code in _CAPITAL_MESSAGE else "message"
        document = {"__type": f"{namespace}#{self.code}", message: self.message, **self.members}
        return json_reply(document, self.status, headers)

    def as_member(self) -> Json:
        """This error as one entry's, inside a cancellation or a batch of statements."""
        short = {"ThrottlingException": "ThrottlingError", "ValidationException": "ValidationError"}
        return {"Code": short.get(self.code, self.code.removesuffix("Exception")), "Message": self.message}


def invalid(message: str) -> ServiceError:
    return ServiceError("ValidationException", message)


def reason_for(limit: str, write: bool, index: str | None) -> str:
    return f"{'Index' if index else 'Table'}{'Write' if write else 'Read'}{limit}"


def throttled(reason: str | None, table: str, index: str | None, code: str | None = None) -> ServiceError:
    limit = next((limit for limit in LIMITS if reason and reason.endswith(limit)), PROVISIONED)
    usual, message = LIMITS[limit]
    code = code or usual
    if code != usual:
        message = next((text for other, text in LIMITS.values() if other == code), "Rate exceeded")
    if reason is None:
        return ServiceError(code, message)
    resource = f"arn:aws:dynamodb:{REGION}:{ACCOUNT}:table/{table}" + (f"/index/{index}" if index else "")
    member = "throttlingReasons" if code == "ThrottlingException" else "ThrottlingReasons"
    return ServiceError(code, message, {member: [{"reason": reason, "resource": resource}]})


def cancelled(reasons: Sequence[Json | None]) -> ServiceError:
    listed = [reason or {"Code": "None"} for reason in reasons]
    codes = ", ".join(reason["Code"] for reason in listed)
    message = f"Transaction cancelled, please refer cancellation reasons for specific reasons [{codes}]"
    return ServiceError("TransactionCanceledException", message, {"CancellationReasons": listed})

"""What kind of failure an attempt met, and whether a write may have been applied despite it."""

import enum
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from botocore import exceptions as boto

from dynamo_retry.policy.reasons import ThrottlingReason, read_reasons


class Kind(str, enum.Enum):
    """The kinds of failure. `TREATMENTS` says what is done about each."""

    THROTTLE = "throttle"
    CONFLICT = "conflict"
    TRANSIENT = "transient"
    UNREACHABLE = "unreachable"
    LIMIT = "limit"
    DOUBTFUL = "doubtful"
    PERMANENT = "permanent"

    def __str__(self) -> str:
        return self.value


IN_PROGRESS = "TransactionInProgressException"
CONDITION_FAILED = "ConditionalCheckFailedException"
ACCESS_DENIED = "AccessDeniedException"
CANCELLED = "TransactionCanceledException"
THROUGHPUT_EXCEEDED = "ProvisionedThroughputExceededException"

_CODES_BY_KIND = {
    Kind.THROTTLE: f"""{THROUGHPUT_EXCEEDED} ThrottlingException RequestLimitExceeded Throttling ThrottledException
        RequestThrottled RequestThrottledException TooManyRequestsException BandwidthLimitExceeded SlowDown
        PriorRequestNotComplete EC2ThrottledException""",
    Kind.CONFLICT: f"TransactionConflictException ReplicatedWriteConflictException {IN_PROGRESS}",
    Kind.TRANSIENT: "InternalServerError InternalFailure ServiceUnavailable RequestTimeout RequestTimeoutException",
    Kind.LIMIT: "LimitExceededException ContinuousBackupsUnavailableException",
    Kind.DOUBTFUL: """UnrecognizedClientException ExpiredTokenException ExpiredToken RequestExpired
        ItemCollectionSizeLimitExceededException""",
    Kind.PERMANENT: f"""{ACCESS_DENIED} {CONDITION_FAILED} IncompleteSignatureException
        MissingAuthenticationTokenException ResourceInUseException ResourceNotFoundException ValidationException""",
}
CODES = {code: kind for kind, codes in _CODES_BY_KIND.items() for code in codes.split()}
STATUSES = dict.fromkeys((408, *range(500, 600)), Kind.TRANSIENT) | dict.fromkeys((429, 509), Kind.THROTTLE)

# A cancellation's reasons and a batch's statements have codes of their own. These are the errors that they stand for.
ENTRY_ERRORS = {
    "ProvisionedThroughputExceeded": THROUGHPUT_EXCEEDED,
    "ThrottlingError": "ThrottlingException",
    "RequestLimitExceeded": "RequestLimitExceeded",
    "TransactionConflict": "TransactionConflictException",
    "ConditionalCheckFailed": CONDITION_FAILED,
    "ItemCollectionSizeLimitExceeded": "ItemCollectionSizeLimitExceededException",
    "ValidationError": "ValidationException",
    "InternalServerError": "InternalServerError",
}
_HTTP_LIBRARIES = {"botocore", "urllib3", "http", "zlib", "aiohttp", "httpx", "httpcore", "anyio"}

TREATMENTS = {
    Kind.THROTTLE: "Retried until the deadline, and what is throttled is paced.",
    Kind.CONFLICT: "Retried until the deadline, with short waits.",
    Kind.TRANSIENT: "Retried at once, then with backoff until the deadline. A write is resent only if that is safe.",
    Kind.UNREACHABLE: "Retried like a transient error, writes too, but only briefly at a URL that never answered.",
    Kind.LIMIT: "Retried slowly until the deadline. A fixed quota gets 3 attempts.",
    Kind.DOUBTFUL: "Tried 3 times within a second, since it seldom heals.",
    Kind.PERMANENT: "Not retried.",
}


class DeadConnection(ConnectionResetError):
    """The peer has stopped acknowledging what we send."""

    def __init__(self, message: str = "the connection is dead: the peer acknowledges nothing") -> None:
        super().__init__(message)


class Failure(NamedTuple):
    """One attempt that did not finish the call."""

    kind: Kind
    code: str
    ambiguous: bool = False  # if it was a write, it may have been applied
    error: Exception | None = None  # None for a batch's remainder, which arrives in a success
    request_id: str | None = None
    reasons: tuple[ThrottlingReason, ...] = ()
    entry_kinds: tuple[Kind | None, ...] = ()  # a cancellation's verdict on each action
    stored_items: tuple[Mapping[str, Any] | None, ...] = ()  # as JSON: for each action, the item that failed it
    cancelled: bool = False
    retry_after: float = 0.0
    fixed_quota: bool = False
    is_local: bool = False  # it arose in this process, outside the attempt: in signing, or in a handler
    abandoned: bool = False  # we stopped waiting for it, so it may still be on its way

    @property
    def response(self) -> Mapping[str, Any]:
        """The service's error, parsed. Empty if it did not answer."""
        return self.error.response if isinstance(self.error, boto.ClientError) else {}

    @property
    def is_billed(self) -> bool:
        """DynamoDB charges for a write that it ran and then turned down."""
        return self.cancelled or self.code in (CONDITION_FAILED, "DuplicateItemException") or self.kind is Kind.CONFLICT

    def disproves(self, earlier: "Failure") -> bool:
        """Whether this cancellation shows that an earlier attempt with the same token will never commit.

        Had that attempt committed, this one would have succeeded. But one that we stopped waiting for may still arrive,
        a conflict may be with the earlier attempt itself, and a throttled transaction may not have been looked at.
        """
        if not self.cancelled or self.kind is Kind.THROTTLE:
            return False
        if self.kind is Kind.CONFLICT:
            return bool(earlier.response)
        return not earlier.abandoned

    @property
    def may_heal(self) -> bool:
        """Whether a caller's own, longer loop is worth running."""
        return self.kind not in (Kind.PERMANENT, Kind.DOUBTFUL) and not self.fixed_quota


def entry_kind(code: object) -> Kind | None:
    """The kind of a cancellation reason or a statement's error; None if the entry did not fail."""
    if code in (None, "None"):
        return None
    kind = CODES.get(ENTRY_ERRORS.get(str(code), ""), Kind.PERMANENT)
    return Kind.PERMANENT if kind is Kind.DOUBTFUL else kind


def classify_reply(error: boto.ClientError, body: Mapping[str, Any], modelled: Kind | None = None) -> Failure:
    """`body` has the error's members; `modelled` is what the service model says of a code that is new to us."""
    details, metadata = error.response.get("Error", {}), error.response.get("ResponseMetadata", {})
    code, message = str(details.get("Code") or ""), str(details.get("Message") or "")
    status = metadata.get("HTTPStatusCode") or 400
    kind = CODES.get(code, Kind.PERMANENT)
    if kind is Kind.PERMANENT:
        kind = modelled or STATUSES.get(status, Kind.PERMANENT)
    if code == "InvalidSignatureException" and re.search("(?i)expired|not yet current", message):
        kind = Kind.DOUBTFUL
    entry_kinds = _cancellation_kinds(body) if code == CANCELLED else ()
    if (causes := set(entry_kinds) - {None}) and causes <= {Kind.THROTTLE, Kind.CONFLICT}:
        kind = Kind.THROTTLE if Kind.THROTTLE in causes else Kind.CONFLICT
    millis = str(metadata.get("HTTPHeaders", {}).get("x-amz-retry-after", "")).strip()
    return Failure(
        kind,
        code or str(status),
        ambiguous=status >= 500 or kind is Kind.TRANSIENT or code == IN_PROGRESS,
        error=error,
        request_id=metadata.get("RequestId"),
        reasons=read_reasons(body),
        entry_kinds=entry_kinds,
        stored_items=_stored_items(body),
        cancelled=code == CANCELLED,
        retry_after=float(millis) / 1000 if millis.isdecimal() else 0.0,
        fixed_quota=kind is Kind.LIMIT and _is_fixed_quota(message),
    )


def classify_exception(error: Any, *, asynchronous: bool = False, connecting: bool = False) -> Failure:
    """`connecting` says that the error is known to have come before the connection was made."""
    causes = list(_causes(error))
    inner = {cls.__name__ for cause in causes for cls in type(cause).__mro__}
    transport = (boto.ConnectionError, boto.HTTPClientError, boto.ChecksumError, boto.IncompleteReadError)
    if isinstance(error, boto.CredentialRetrievalError):
        return Failure(Kind.UNREACHABLE, type(error).__name__, error=error)
    if not isinstance(error, transport) or inner & {"CertificateError", "SSLCertVerificationError"}:
        return Failure(Kind.PERMANENT, type(error).__name__, error=error)
    never_sent = (
        connecting
        or isinstance(error, boto.ConnectTimeoutError)
        or inner & {"NewConnectionError", "ConnectTimeoutError", "ClientConnectorError", "ConnectError"}
        # http.client refuses a credential with a line break in it, and has no class for that.
        or any(isinstance(cause, ValueError) and str(cause).startswith("Invalid header") for cause in causes)
        # aiobotocore also raises this one for a reset after the request was read.
        or (isinstance(error, boto.EndpointConnectionError) and not asynchronous and "ClientError" not in inner)
    )
    kind = Kind.UNREACHABLE if never_sent else Kind.TRANSIENT
    abandoned = isinstance(error, boto.ReadTimeoutError) or DeadConnection.__name__ in inner
    return Failure(kind, type(error).__name__, not never_sent, error, abandoned=abandoned)


def interruption(error: Any) -> Exception | None:
    """The program's own exception, such as a signal handler's timeout, if botocore has wrapped one as an HTTP error."""
    inner = error.kwargs.get("error") if type(error) is boto.HTTPClientError else None
    if not isinstance(inner, Exception) or isinstance(inner, OSError):
        return None
    return None if type(inner).__module__.partition(".")[0] in _HTTP_LIBRARIES else inner


def _stored_items(body: Mapping[str, Any]) -> tuple[Mapping[str, Any] | None, ...]:
    reasons = body.get("CancellationReasons")
    verdicts = reasons if isinstance(reasons, list) else [body]
    items = (each.get("Item") if isinstance(each, Mapping) else None for each in verdicts)
    return tuple(item if isinstance(item, Mapping) else None for item in items)


def _cancellation_kinds(body: Mapping[str, Any]) -> tuple[Kind | None, ...]:
    reasons = body.get("CancellationReasons")
    if not isinstance(reasons, list):
        return ()
    return tuple(entry_kind(each.get("Code")) if isinstance(each, Mapping) else Kind.PERMANENT for each in reasons)


def _is_fixed_quota(message: str) -> bool:
    """Only the message tells a quota from too many operations at once, which passes."""
    passing = re.search(r"(?i)simultaneous|concurrent|at (a|the same) time|\brate\b", message)
    lasting = r"(?i)limit of|quota|maximum|number of tables|per account|decrease|limited (to|in)|twice|CapacityUnits"
    return not passing and bool(re.search(lasting, message))


def _causes(error: BaseException) -> Iterator[BaseException]:
    """The errors that an HTTP library wrapped on the way up. Not `__context__`, which may be the caller's own."""
    pending, seen = [error.kwargs.get("error") if isinstance(error, boto.BotoCoreError) else None], set()
    while pending:
        cause = pending.pop()
        if isinstance(cause, BaseException) and id(cause) not in seen:
            seen.add(id(cause))
            yield cause
            pending += [*cause.args, cause.__cause__]

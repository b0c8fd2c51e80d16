"""Say how an error code or a throttling reason is treated, which CloudWatch
metric counts it, and what to change."""

import argparse
import re
import textwrap
from collections.abc import Iterator
from difflib import get_close_matches
from functools import cache
from typing import NamedTuple

from dynamo_retry.cli.mistake import Mistake
from dynamo_retry.diagnosis import ADVICE
from dynamo_retry.policy.advice import READ_FIRST, TRANSACT
from dynamo_retry.policy.classification import (
    CANCELLED,
    CODES,
    ENTRY_ERRORS,
    STATUSES,
    TREATMENTS,
    Kind,
    entry_kind,
)
from dynamo_retry.policy.reasons import KNOWN_REASONS, ThrottlingReason

SUMMARY = "explain an error code or a throttling reason"


class Entry(NamedTuple):
    """What is printed for one name."""

    kind: str
    treatment: str
    metric: str
    remedy: str


_NO_METRIC = "none"
_METRICS = {
    Kind.THROTTLE: "ThrottledRequests, ReadThrottleEvents, WriteThrottleEvents",
    # SystemErrors counts only the status 500, and UserErrors only 400.
    Kind.TRANSIENT: _NO_METRIC,
    **dict.fromkeys(("InternalServerError", "InternalFailure", "500"), "SystemErrors"),
    "ReplicatedWriteConflictException": _NO_METRIC,
    "ConditionalCheckFailedException": "ConditionalCheckFailedRequests",
    "TransactionConflictException": "TransactionConflict",
}
_REMEDIES = {
    Kind.THROTTLE: "The error's throttling reason names the limit that was hit, and each has its own remedy: explain "
    "that, such as TableWriteProvisionedThroughputExceeded.",
    "AccessDeniedException": "Allow the action that the message names, on the table or index, in the caller's policy.",
    "ConditionalCheckFailedException": "The item is not as the condition expects. Read it, and decide again.",
    "ContinuousBackupsUnavailableException": "Backups are still being set up, as on a new table. Wait for that.",
    "ItemCollectionSizeLimitExceededException": "One partition key has 10 GB of items and local index entries. "
    "Remove some, or spread them over more partition keys.",
    "ResourceInUseException": "The table exists already, or is being changed. Wait until it is active.",
    "ResourceNotFoundException": "Check the name, the region and the account, and that the table is active.",
    "TransactionInProgressException": "An earlier attempt with the same token is still running. Give the call 5 s.",
}
_NETWORK_ERRORS = {
    Kind.UNREACHABLE: ("EndpointConnectionError", "ConnectTimeoutError"),
    Kind.TRANSIENT: ("ReadTimeoutError", "ConnectionClosedError", "ChecksumError", "HTTPClientError"),
}
_SPECIAL = {
    CANCELLED: Entry(
        "throttle, conflict or permanent",
        "Retried with the same token if every cancellation reason is a throttle or a conflict; otherwise not retried.",
        "TransactionConflict, for conflicts",
        "Explain the codes in the error's CancellationReasons, such as TransactionConflict.",
    ),
    "InvalidSignatureException": Entry(
        "doubtful or permanent",
        f"If the signature has expired: {TREATMENTS[Kind.DOUBTFUL]} Otherwise not retried.",
        "UserErrors",
        "Check this machine's clock and the secret key.",
    ),
    "OutcomeUnknown": Entry(
        "raised by dynamo_retry", "The write may or may not have been applied.", _NO_METRIC, f"{READ_FIRST} {TRANSACT}"
    ),
    "BatchIncomplete": Entry(
        "raised by dynamo_retry",
        "A batch gave up with part of its work done. The error has the code of what stopped it.",
        _NO_METRIC,
        "Explain that code, and pass the error's .unprocessed as RequestItems to go on.",
    ),
    "DeadlineExceeded": Entry(
        "raised by dynamo_retry",
        "The call ran out of time before it sent anything.",
        _NO_METRIC,
        "Give it a longer deadline, or raise DYNAMO_RETRY_LIMITS if it queued there.",
    ),
}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("subject", metavar="NAME", help='in any letter case, with or without "Exception"')
    parser.epilog = (
        "examples:\n  dynamo-retry explain TableWriteKeyRangeThroughputExceeded\n  dynamo-retry explain throttling"
    )


def execute(args: argparse.Namespace) -> int:
    entries = dict(_entries())
    name = _find(args.subject, list(entries))
    print(name)
    for label, text in entries[name]._asdict().items():
        print(textwrap.fill(text, 100, initial_indent=f"  {label:<11}", subsequent_indent=" " * 13))
    return 0


def _find(typed: str, names: list[str]) -> str:
    if typed in names:
        return typed
    # Of two spellings the longer wins, which is the one that DynamoDB raises.
    known, wanted = {_plain(name): name for name in sorted(names, key=len)}, _plain(typed)
    if wanted in known:
        return known[wanted]
    containing = [each for each in known if len(wanted) > 3 and wanted in each][:4]
    spellings = known | {name.lower(): name for name in names}  # the typo may be in "Exception"
    nearest = containing or get_close_matches(wanted, spellings, n=1)
    hint = f"; did you mean {' or '.join(spellings[each] for each in nearest)}?" if nearest else ""
    raise Mistake(f"{typed!r} is not a known error code or throttling reason{hint}")


def _plain(name: str) -> str:
    """Without what a traceback or a raw reply puts around it."""
    last = re.split("[#.]", name.strip(" ."))[-1]
    return re.sub("[^a-z0-9]", "", last.lower()).removesuffix("exception")


def _entries() -> Iterator[tuple[str, Entry]]:
    """A later entry replaces an earlier one of the same name."""
    for code in (*_modelled_codes(), *CODES):
        yield code, _entry(code, CODES.get(code, Kind.PERMANENT))
    for status, kind in STATUSES.items():
        yield str(status), _entry(str(status), kind)
    for code, error in ENTRY_ERRORS.items():
        if code not in CODES:
            yield code, _entry(error, entry_kind(code) or Kind.PERMANENT)
    for kind, names in _NETWORK_ERRORS.items():
        yield from ((name, _entry(name, kind)._replace(metric=_NO_METRIC)) for name in names)
    for reason in map(ThrottlingReason, KNOWN_REASONS):
        yield reason.reason, Entry("throttle", TREATMENTS[Kind.THROTTLE], reason.metric or _NO_METRIC, reason.advice)
    yield from _SPECIAL.items()


def _entry(code: str, kind: Kind) -> Entry:
    metric = _METRICS.get(code) or _METRICS.get(kind, "UserErrors")
    return Entry(kind.value, TREATMENTS[kind], metric, _REMEDIES.get(code) or _REMEDIES.get(kind) or ADVICE[kind])


@cache
def _modelled_codes() -> list[str]:
    from botocore.loaders import create_loader  # the other commands do without

    loader = create_loader()
    models = [loader.load_service_model(service, "service-2") for service in ("dynamodb", "dynamodbstreams")]
    return [name for model in models for name, shape in model["shapes"].items() if shape.get("exception")]

"""Powertools must be able to close its idempotency record after the deadline, or the handler would run twice."""

import sys
from types import FrameType

from dynamo_retry.policy.operations import DELETE_ITEM, UPDATE_ITEM
from dynamo_retry.policy.request import Request

_PERSISTENCE = "aws_lambda_powertools.utilities.idempotency.persistence.dynamodb"
_MOST_FRAMES = 40  # botocore and any instrumentation are between us and Powertools


def is_closing_a_record(request: Request) -> bool:
    """Its DeleteItem looks like any other, so the stack has to tell."""
    if request.operation not in (UPDATE_ITEM, DELETE_ITEM) or _PERSISTENCE not in sys.modules:
        return False
    frame: FrameType | None = sys._getframe()
    for _ in range(_MOST_FRAMES):
        if frame is None or frame.f_globals.get("__name__") == _PERSISTENCE:
            return frame is not None
        frame = frame.f_back
    return False

"""Powertools must be able to close its idempotency record after the deadline, or the handler would run twice."""

import sys
import traceback
from itertools import islice

from dynamo_retry import clock

OPERATIONS = ("UpdateItem", "DeleteItem")

_PERSISTENCE = "aws_lambda_powertools.utilities.idempotency.persistence.dynamodb"


def is_closing_a_record(block_end: float) -> bool:
    """Its calls look like any other, so the stack has to tell; it is read only in a deadline's last second."""
    if _PERSISTENCE not in sys.modules or block_end - clock.now() > 1:
        return False
    return any(frame.f_globals.get("__name__") == _PERSISTENCE for frame, _ in islice(traceback.walk_stack(None), 30))

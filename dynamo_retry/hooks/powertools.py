"""Powertools must be able to close its idempotency record after the deadline, or the handler would run twice."""

import math
import sys
import traceback
from itertools import islice

from dynamo_retry.engine.call import Call

_OPERATIONS = ("UpdateItem", "DeleteItem")
_PERSISTENCE = "aws_lambda_powertools.utilities.idempotency.persistence.dynamodb"


def exempt(call: Call) -> None:
    """Frees the call from its `deadline()` block if it closes a record.

    It looks like any other call, so the stack has to tell. Ask only when the block could matter: in its last second,
    before a wait, or after a failure.
    """
    if call.block_end == math.inf or call.operation not in _OPERATIONS or _PERSISTENCE not in sys.modules:
        return
    if any(frame.f_globals.get("__name__") == _PERSISTENCE for frame, _ in islice(traceback.walk_stack(None), 40)):
        call.block_end, call.budget = math.inf, call.allowance
        call.restart_deadline(call.progressed_at)

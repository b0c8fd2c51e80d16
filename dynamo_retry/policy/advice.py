"""What to do about a write whose outcome is unknown. Only what would help this very write is suggested."""

from dynamo_retry.policy import transact, write_id
from dynamo_retry.policy.operations import Shape
from dynamo_retry.policy.request import Request
from dynamo_retry.policy.writes import Safety
from dynamo_retry.settings import Settings

READ_FIRST = "Read the item to see whether it was, before you write again."
TRANSACT = "With DYNAMO_RETRY_UNSAFE_WRITES=transact, such a write is applied exactly once."
WRITE_ID = "DYNAMO_RETRY_WRITE_ID settles such a write at no cost, if it sets an attribute to a new unique value."
_DESCRIBE_FIRST = "Describe the resource to see whether it was, before you try again."
_SAME_TOKEN = "For 10 minutes, the same call with the same ClientRequestToken cannot apply twice."


def for_unknown_outcome(request: Request, settings: Settings) -> str:
    if request.operation.shape is Shape.OTHER:
        return _DESCRIBE_FIRST
    advice = [READ_FIRST]
    if request.has_token:
        advice.append(_SAME_TOKEN)
    elif request.operation.action and request.safety is not Safety.REPEATABLE:
        if settings.unsafe_writes != "transact" and not transact.obstacle(request):
            advice.append(TRANSACT)
        resent = settings.unsafe_writes == "raise" and request.safety is not Safety.UNSAFE
        if resent and not settings.write_id and write_id.can_carry(request):
            advice.append(WRITE_ID)
    return " ".join(advice)

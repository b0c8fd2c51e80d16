"""Safe retries, whole batches and throttle-aware pacing for DynamoDB, as a boto3 plugin."""

from dynamo_retry.blocks import deadline, override
from dynamo_retry.diagnosis import Diagnosis, explain, is_retryable
from dynamo_retry.errors import BatchIncomplete, DeadlineExceeded, OutcomeUnknown, SettingsError
from dynamo_retry.policy.reasons import ThrottlingReason
from dynamo_retry.registration import Registration, register
from dynamo_retry.settings import Settings

__all__ = [
    "BatchIncomplete",
    "DeadlineExceeded",
    "Diagnosis",
    "OutcomeUnknown",
    "Registration",
    "Settings",
    "SettingsError",
    "ThrottlingReason",
    "deadline",
    "explain",
    "is_retryable",
    "override",
    "register",
]

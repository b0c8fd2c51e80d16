"""The ways a boto3 user can retry. Each gives a resource, and a wrapper for its calls."""

from collections.abc import Callable
from typing import Any

import boto3
import tenacity
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

import dynamo_retry

OURS = "dynamo_retry"
CONFIGS: dict[str, dict[str, Any]] = {
    "standard": {"retries": {"mode": "standard"}},
    "legacy": {"retries": {"mode": "legacy"}},
    "tuned adaptive": {"retries": {"mode": "adaptive", "total_max_attempts": 10}, "read_timeout": 0.25},
    "tenacity loop": {"retries": {"total_max_attempts": 1}},
    OURS: {},
}


def connect(name: str, url: str) -> tuple[Any, Callable[..., Any]]:
    session = boto3.Session()
    if name == OURS:
        dynamo_retry.register(session)
    resource = session.resource("dynamodb", endpoint_url=url, config=Config(max_pool_connections=400, **CONFIGS[name]))
    if name != "tenacity loop":
        return resource, lambda function: function
    return resource, tenacity.retry(
        retry=tenacity.retry_if_exception_type((ClientError, BotoCoreError)),
        wait=tenacity.wait_random_exponential(0.05, 20),
        stop=tenacity.stop_after_delay(60),
        reraise=True,
    )

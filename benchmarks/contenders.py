"""The ways a boto3 user can retry. Each gives a resource, and a wrapper for its calls."""

from collections.abc import Callable, Mapping
from typing import Any

import boto3
import tenacity
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

import dynamo_retry

OURS, NO_RETRIES = "dynamo_retry", "no retries"
_ONCE = {"retries": {"total_max_attempts": 1}}
CONFIGS: dict[str, dict[str, Any]] = {
    "standard": {"retries": {"mode": "standard"}},
    "legacy": {"retries": {"mode": "legacy"}},
    "tuned adaptive": {"retries": {"mode": "adaptive", "total_max_attempts": 10}, "read_timeout": 0.25},
    "tenacity loop": _ONCE,
    OURS: {},
}


def connect(name: str, url: str, settings: Mapping[str, Any]) -> tuple[Any, Callable[..., Any]]:
    session = boto3.Session()
    if name == OURS:
        dynamo_retry.register(session, **settings)
    config = Config(max_pool_connections=400, **CONFIGS.get(name, _ONCE))
    resource = session.resource("dynamodb", endpoint_url=url, config=config)
    if name != "tenacity loop":
        return resource, lambda function: function
    return resource, tenacity.retry(
        retry=tenacity.retry_if_exception_type((ClientError, BotoCoreError)),
        wait=tenacity.wait_random_exponential(0.05, 20),
        stop=tenacity.stop_after_delay(60),
        reraise=True,
    )

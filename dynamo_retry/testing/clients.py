"""boto3 sessions that are cheap to make and can reach only the fake."""

from functools import cache
from typing import Any

import boto3
import botocore.loaders
import botocore.session

from dynamo_retry.testing.wire import REGION

CREDENTIALS = {"aws_access_key_id": "testing", "aws_secret_access_key": "testing"}


class _AimedSession(botocore.session.Session):  # type: ignore[misc]
    def __init__(self, endpoint_url: str) -> None:
        super().__init__()
        self._fake_url = endpoint_url

    def create_client(self, *args: Any, **kwargs: Any) -> Any:
        kwargs["endpoint_url"] = kwargs.get("endpoint_url") or self._fake_url
        return super().create_client(*args, **kwargs)


@cache
def _loader() -> Any:
    """Parsing the service models is most of a first client's cost, and the loader keeps them."""
    return botocore.loaders.create_loader()


def new_session(endpoint_url: str) -> Any:
    core, loader = _AimedSession(endpoint_url), _loader()
    core.register_component("data_loader", loader)
    session = boto3.Session(botocore_session=core, region_name=REGION, **CREDENTIALS)
    loader.search_paths[:] = dict.fromkeys(loader.search_paths)  # every boto3 session appends its path again
    return session


@cache
def operation_names() -> frozenset[str]:
    models = (_loader().load_service_model(service, "service-2") for service in ("dynamodb", "dynamodbstreams"))
    return frozenset(name for model in models for name in model["operations"])

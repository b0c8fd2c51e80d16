"""A DynamoDB for tests: moto's tables behind a model of capacity and scripted faults."""

from importlib.util import find_spec

if find_spec("moto") is None:
    raise ModuleNotFoundError("dynamo_retry.testing needs moto: pip install 'dynamo-retry[testing]'", name="moto")

from dynamo_retry.testing.fake import FakeDynamoDB
from dynamo_retry.testing.records import Counts, Request

__all__ = ["Counts", "FakeDynamoDB", "Request"]

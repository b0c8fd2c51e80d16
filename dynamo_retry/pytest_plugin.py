"""Fixtures. pytest loads this wherever the package is installed, so nothing is autouse and moto is imported on use."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

from dynamo_retry import clock, registration

if TYPE_CHECKING:
    from dynamo_retry.testing import FakeDynamoDB


@pytest.fixture
def fake_dynamodb(monkeypatch: pytest.MonkeyPatch) -> "Iterator[FakeDynamoDB]":
    """A `FakeDynamoDB` in this process. DynamoDB clients that are made during the test reach it."""
    import boto3

    from dynamo_retry.testing import FakeDynamoDB

    class SameAddress(FakeDynamoDB):
        """A client that outlives its test, as a PynamoDB model's does, reaches the next test's fake."""

        _port = 19999

    # A default session that is made during the test would keep the fake credentials after it.
    monkeypatch.setattr(boto3, "DEFAULT_SESSION", boto3.DEFAULT_SESSION)
    monkeypatch.setenv("AWS_IGNORE_CONFIGURED_ENDPOINT_URLS", "false")  # true would send the test's calls to AWS
    for name in ("AWS_PROFILE", "AWS_DEFAULT_PROFILE", "AWS_SESSION_TOKEN"):
        monkeypatch.delenv(name, raising=False)
    with SameAddress() as db:
        for name, value in db.environ.items():
            if name != "AWS_ENDPOINT_URL":  # other services stay with whatever mocks them
                monkeypatch.setenv(name, value)
        yield db


@pytest.fixture
def instant_retries() -> Iterator[None]:
    """Waits take no real time, though they count against deadlines; and nothing learned enters or leaves the test."""
    registration.forget_all()
    with clock.skipping_waits():
        yield
    registration.forget_all()

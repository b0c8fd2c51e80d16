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
    from dynamo_retry.testing import FakeDynamoDB

    with FakeDynamoDB() as db:
        for name, value in db.environ.items():
            monkeypatch.setenv(name, value)
        yield db


@pytest.fixture
def instant_retries() -> Iterator[None]:
    """Waits take no real time, though they count against deadlines; and nothing learned enters or leaves the test."""
    registration.forget_all()
    with clock.skipping_waits():
        yield
    registration.forget_all()

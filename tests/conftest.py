import os
import random
from contextlib import ExitStack

import pytest
from stacks import STACKS, connected

from dynamo_retry.testing import FakeDynamoDB

for name in [name for name in os.environ if name.startswith(("AWS_", "DYNAMO_RETRY_"))]:
    del os.environ[name]
os.environ.update(
    AWS_ACCESS_KEY_ID="testing",
    AWS_SECRET_ACCESS_KEY="testing",
    AWS_DEFAULT_REGION="us-east-1",
    AWS_EC2_METADATA_DISABLED="true",
    AWS_CONFIG_FILE=os.devnull,
    AWS_SHARED_CREDENTIALS_FILE=os.devnull,
)


@pytest.fixture
def db(instant_retries):
    """A fake in this process with a table `orders`, keyed by `pk`. Waits only move `dynamo_retry.clock`."""
    random.seed(0)
    with FakeDynamoDB() as fake:
        fake.create_table("orders")
        yield fake


@pytest.fixture
def server(instant_retries):
    """The same over real sockets, where hangs and slow replies take real time."""
    random.seed(0)
    with FakeDynamoDB(http=True) as fake:
        fake.create_table("orders")
        yield fake


@pytest.fixture
def standard_mode(monkeypatch):
    """For tests of when a call gives up. Legacy mode, the default before botocore 1.44, is given longer."""
    monkeypatch.setenv("AWS_RETRY_MODE", "standard")


@pytest.fixture(params=STACKS)
def either(request, server):
    """Makes registered clients of `server`, or of a URL that leads there: boto3's, and then aiobotocore's."""
    with ExitStack() as clients:
        yield lambda url=None, **more: clients.enter_context(
            connected(request.param, url or server.endpoint_url, **more)
        )

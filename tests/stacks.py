"""One test for both stacks: an aiobotocore client is given the calls of a boto3 one."""

import asyncio
import functools
from contextlib import closing, contextmanager

import boto3
import pytest
from botocore.config import Config

from dynamo_retry import register

STACKS = ["sync", "async"]


class Blocking:
    """`retries` is the registration, and `run` runs a coroutine on the client's event loop."""

    def __init__(self, client, retries, run=None):
        self.client, self.retries, self.run = client, retries, run

    def __getattr__(self, name):
        method = getattr(self.client, name)
        return (lambda **request: self.run(method(**request))) if self.run else method

    def together(self, name, requests):
        method = getattr(self.client, name)

        async def gather():
            start = method if self.run else functools.partial(asyncio.to_thread, method)
            return await asyncio.gather(*(start(**request) for request in requests))

        return (self.run or asyncio.run)(gather())


@functools.cache
def _session(stack):
    """Loading the service's model is most of a test's cost."""
    return boto3.Session()._session if stack == "sync" else pytest.importorskip("aiobotocore.session").get_session()


@contextmanager
def connected(stack, url, verify=False, config=None, service="dynamodb", **settings):
    config = Config(**{"proxies": {}} | (config or {}))
    made = _session(stack).create_client(service, endpoint_url=url, verify=verify, config=config)
    if stack == "sync":
        with closing(made), register(made, **settings) as retries:
            yield Blocking(made, retries)
        return
    with closing(asyncio.new_event_loop()) as loop:
        client = loop.run_until_complete(made.__aenter__())
        try:
            with register(client, **settings) as retries:
                yield Blocking(client, retries, loop.run_until_complete)
            assert not asyncio.all_tasks(loop)
        finally:
            loop.run_until_complete(client.close())

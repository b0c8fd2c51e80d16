"""The private parts of botocore, aiobotocore and urllib3 that the hooks rely on.

After an upgrade, a failure here names what went away. The clients are stock, so nothing of ours can mask it.
"""

import ast
import asyncio
import inspect
import re
from functools import reduce
from importlib import import_module
from importlib.metadata import version
from pathlib import Path

import pytest
from botocore.awsrequest import AWSHTTPConnection, AWSResponse
from botocore.config import Config
from botocore.credentials import Credentials, DeferredRefreshableCredentials
from botocore.httpsession import URLLib3Session
from urllib3 import HTTPSConnectionPool

import dynamo_retry
from dynamo_retry.hooks import sockets
from dynamo_retry.testing import FakeDynamoDB

HOOKS = Path(dynamo_retry.__file__).parent / "hooks"
ATTRIBUTES = [
    "session._session._get_internal_component",
    "session._session._internal_components",
    "client._exceptions_factory",
    "client._request_signer._credentials",
    "client._endpoint.make_request",
    "client._endpoint.http_session._pool_classes_by_scheme",
    "client._endpoint.http_session._manager.connection_from_url",
    "client.meta.events._emitter._unique_id_handlers",
    "client.meta.events._emitter._handlers.prefix_search",
    "connection._new_conn",
    "connection.response_class",
    "response._content",
    "credentials.access_key",
    "credentials.account_id",
    "refreshable._access_key",
    "refreshable._account_id",
]
AIO_ATTRIBUTES = [
    "http._create_connector",
    "http._sessions",
    "http._proxy_config.proxy_url_for",
    "http._proxy_config.proxy_headers_for",
    "connector._limit",
    "protocol._reschedule_timeout",
    "protocol._on_read_timeout",
    "protocol._read_timeout",
    "protocol._read_timeout_handle",
]
POOL_METHODS = {  # and the parameters that they are called with
    "_get_conn": ["timeout"],
    "_put_conn": ["conn"],
}


def gone(what):
    versions = ", ".join(f"{name} {version(name)}" for name in ("botocore", "urllib3"))
    return f"dynamo_retry/hooks relies on {what}, which is gone or has changed ({versions})"


def reach(roots, path):
    def step(owner, name):
        assert hasattr(owner, name), gone(f"{type(owner).__name__}.{name}")
        return getattr(owner, name)

    root, *names = path.split(".")
    return reduce(step, names, roots[root])


@pytest.fixture(scope="module")
def roots():
    with FakeDynamoDB() as db:
        session = db.session()
        yield {
            "session": session,
            "client": session.client("dynamodb", config=Config(retries={"mode": "adaptive"})),
            "resource": session.resource("dynamodb"),
            "connection": AWSHTTPConnection("127.0.0.1"),
            "response": AWSResponse("", 200, {}, None),
            "credentials": Credentials("testing", "testing"),
            "refreshable": DeferredRefreshableCredentials(dict, "testing"),
        }


@pytest.mark.parametrize("path", ATTRIBUTES)
def test_the_attribute_exists(roots, path):
    reach(roots, path)


def test_a_missing_attribute_is_named(roots, monkeypatch):
    monkeypatch.delattr(roots["client"]._request_signer, "_credentials")
    with pytest.raises(AssertionError, match=r"RequestSigner\._credentials, which is gone"):
        reach(roots, "client._request_signer._credentials")


def test_the_aiobotocore_attributes_exist(db):
    session = pytest.importorskip("aiobotocore.session").get_session()

    async def look():
        async with session.create_client("dynamodb", endpoint_url=db.endpoint_url) as client:
            http = client._endpoint.http_session
            roots = {"http": http, "connector": (await http._get_session(None)).connector}
            roots["protocol"] = import_module("aiohttp.client_proto").ResponseHandler(asyncio.get_running_loop())
            return {path: reach(roots, path) for path in AIO_ATTRIBUTES}["connector._limit"]

    assert asyncio.run(look()) == 10, gone("the connector's _limit being its number of connections")


def test_a_session_shares_its_exceptions_factory_with_its_own_clients_only(roots, db):
    factory = reach(roots, "client._exceptions_factory")
    own = reach(roots, "session._session._get_internal_component")("exceptions_factory")
    assert own is factory is not db.client()._exceptions_factory, gone("one exceptions_factory for each session")


def test_the_handlers_that_are_found_by_id_or_name_exist(roots):
    ids = reach(roots, "resource.meta.client.meta.events._emitter._unique_id_handlers")
    for name in "retry-config-dynamodb", "dynamodb-attr-value-output":
        assert callable(ids.get(name, {}).get("handler")), gone(f"the handler with the id {name}")
    handlers = reach(roots, "client.meta.events._emitter._handlers.prefix_search")("before-send")
    names = [getattr(each, "__name__", None) for each in handlers]
    assert "on_sending_request" in names, gone("ClientRateLimiter.on_sending_request")


def test_the_endpoint_emits_through_the_clients_emitter(roots):
    shared = reach(roots, "client._endpoint._event_emitter") is roots["client"].meta.events
    assert shared, gone("Endpoint._event_emitter being client.meta.events")


@pytest.mark.parametrize("method", POOL_METHODS)
def test_the_pool_method_exists(method):
    for pool in reach({"http": URLLib3Session()}, "http._pool_classes_by_scheme").values():
        assert hasattr(pool, method), gone(f"{pool.__name__}.{method}")
        parameters = list(inspect.signature(getattr(pool, method)).parameters)[1:]
        assert parameters == POOL_METHODS[method], gone(f"the signature of {pool.__name__}.{method}")


def test_a_request_still_goes_through_each_pool_method(server):
    client, called = server.client(), set()
    classes = reach({"client": client}, "client._endpoint.http_session._pool_classes_by_scheme")
    stock = classes["http"]

    def spy(name):
        return lambda *args, **kwargs: called.add(name) or getattr(stock, name)(*args, **kwargs)

    classes["http"] = type("Spy", (stock,), {name: spy(name) for name in POOL_METHODS})
    client.list_tables()
    assert called, gone("pools being made from URLLib3Session._pool_classes_by_scheme")
    skipped = POOL_METHODS.keys() - called
    assert not skipped, gone(f"urllib3 calling {skipped}")


def test_every_private_name_in_the_hooks_is_listed_here():
    def private(names):
        return {name for name in names if isinstance(name, str) and re.fullmatch("_[a-z_]*[a-z]", name)}

    nodes = list(ast.walk(ast.parse((HOOKS / "internals.py").read_text())))
    used = private(node.attr for node in nodes if isinstance(node, ast.Attribute))
    used |= private(node.value for node in nodes if isinstance(node, ast.Constant))
    listed = private(name for path in [*ATTRIBUTES, *AIO_ATTRIBUTES] for name in path.split("."))
    assert used | {"_new_conn"} == listed
    assert private(vars(sockets._Pool)) & set(dir(HTTPSConnectionPool)) == set(POOL_METHODS)
    assert private(vars(sockets._Connection)) & set(dir(AWSHTTPConnection)) == {"_new_conn"}

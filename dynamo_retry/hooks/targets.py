"""Finds the clients that a target covers, and says which registration governs each.

A client, a session and the process each have a `Slot`; a client is governed by the first of its three that is filled.
A client is only marked here. Its handlers go in at its first governed call, when botocore has finished building it.
"""

import gc
import inspect
import os
import threading
import weakref
from collections.abc import Iterator
from typing import Any

import botocore
from botocore.client import BaseClient
from botocore.session import Session

from dynamo_retry.hooks import internals
from dynamo_retry.hooks.client import ClientHooks, Governor

_SERVICES = {"dynamodb": "DynamoDB", "dynamodb-streams": "DynamoDBStreams"}  # event name: class name
_MARK = "_dynamo_retry"


class Slot:
    governor: Governor | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Slot, ()  # a session that is copied, or sent to a worker, leaves its registration behind

    def vacate(self, governor: Governor) -> None:
        with _lock:
            if self.governor is governor:
                self.governor = None
                if self is _process:
                    botocore.unregister_initializer(_watch)


_process = Slot()
# botocore makes a class for each client, so a class that has been searched for needs no second search.
_found: "weakref.WeakKeyDictionary[type, weakref.ref[Any]]" = weakref.WeakKeyDictionary()
_lock = threading.RLock()


def occupy(target: Any, governor: Governor) -> Slot:
    with _lock:
        slot = _slot_of(target)
        slot.governor = governor
        return slot


def _slot_of(target: Any) -> Slot:
    if target is None:
        if _process.governor is None:
            botocore.register_initializer(_watch)
            for session in filter(internals.is_built, _instances(set(_family(Session)))):
                _watch(session)
            for client in _earlier_clients():
                _mark(client)
        return _process
    if isinstance(target, type):
        raise TypeError(f"register() takes a session, client, resource or Table, not the class {target.__name__}")
    if hasattr(target, "get_available_resources"):
        target = internals.inner_session(target)
    if isinstance(target, Session):
        _watch(target)
        token = internals.session_token(target)
        for client in _earlier_clients():
            if internals.session_token_of(client) is token:
                _mark(client)
        return _session_slot(token)
    client = getattr(getattr(target, "meta", None), "client", target)
    if not isinstance(client, BaseClient):
        hint = "; enter its `async with` first" if hasattr(target, "__aenter__") else ""
        raise TypeError(f"register() takes a session, client, resource or Table, not {type(target).__name__}{hint}")
    if _service(client) not in _SERVICES:
        raise TypeError(f"register() takes a DynamoDB or DynamoDB Streams client, not one for {_service(client)}")
    return _mark(client)


def _session_slot(token: Any) -> Slot:
    """Kept on the session's side: in a table of ours, a subscriber that holds the session would keep it for ever."""
    slot: Slot = vars(token).setdefault(_MARK, Slot())
    return slot


class _Marked:
    """A base class for the clients that a watched session makes."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        _mark(self)


def _add_base(base_classes: list[type], **_: Any) -> None:
    base_classes.insert(0, _Marked)


def _watch(session: Any) -> None:
    for service in _SERVICES:
        session.register(f"creating-client-class.{service}", _add_base, unique_id=f"dynamo-retry-{service}")


def _mark(client: Any) -> Slot:
    with _lock:
        own: Slot | None = vars(client).get(_MARK)
        if own is None:
            own = vars(client)[_MARK] = Slot()
            _install_on_first_call(client, own, _session_slot(internals.session_token_of(client)))
        return own


def _install_on_first_call(client: Any, own: Slot, session: Slot) -> None:
    event, reference, installed = f"provide-client-params.{_service(client)}", weakref.ref(client), False

    def governor() -> Governor | None:
        return own.governor or session.governor or _process.governor

    def install(**_: Any) -> None:
        nonlocal installed
        with _lock:
            if not installed and (present := governor()) and present._settings.enabled:
                client = reference()
                with internals.editing_events(client) as events:
                    events.unregister(event, install)
                    _hooks_class(client)(client, governor).install(client, events)
                installed = True

    client.meta.events.register(event, install)


def _hooks_class(client: Any) -> type[ClientHooks]:
    if not inspect.iscoroutinefunction(client.close):
        return ClientHooks
    from dynamo_retry.hooks.aio import AsyncClientHooks

    return AsyncClientHooks


def _service(client: Any) -> str:
    return str(client.meta.service_model.service_id.hyphenize())


def _earlier_clients() -> list[Any]:
    """DynamoDB clients of unwatched sessions. Nothing lists them, so the heap is searched if there are any."""
    classes = [
        cls for cls in _family(BaseClient) if cls.__name__ in _SERVICES.values() and not issubclass(cls, _Marked)
    ]
    new = {cls for cls in classes if cls not in _found}
    _found.update({type(client): weakref.ref(client) for client in _instances(new)})
    clients = [reference() for cls in classes if (reference := _found.get(cls))]
    return [client for client in clients if client is not None and internals.is_built(client)]


def _family(cls: type) -> Iterator[type]:
    yield cls
    subclasses: list[type] = cls.__subclasses__()
    for subclass in subclasses:
        yield from _family(subclass)


def _instances(classes: set[type]) -> list[Any]:
    # Not `gc.get_objects()`: holding a tuple that another thread is still filling raises SystemError in that thread.
    return [each for each in gc.get_referrers(*classes) if type(each) in classes] if classes else []


def _unlock_after_fork() -> None:
    global _lock
    _lock = threading.RLock()


if hasattr(os, "register_at_fork"):  # Windows has no fork
    os.register_at_fork(after_in_child=_unlock_after_fork)

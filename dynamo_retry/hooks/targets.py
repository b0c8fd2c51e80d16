"""Finds the clients that a target covers, and says which registration governs each.

A Table, a client, a session and the process each have a `Slot`. The first of these that is filled governs a call.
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

from dynamo_retry.engine.governor import Governor
from dynamo_retry.hooks import internals
from dynamo_retry.hooks.client import ClientHooks
from dynamo_retry.policy.names import short_name
from dynamo_retry.policy.request import Request

_SERVICES = {"dynamodb": "DynamoDB", "dynamodb-streams": "DynamoDBStreams"}  # event name: class name
_MARK = "_dynamo_retry"


class Slot:
    """The place for one target's registration."""

    governor: Governor | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Slot, ()  # a session that is copied, or sent to a worker, leaves its registration behind

    def vacate(self, governor: Governor) -> None:
        with _lock:
            if self.governor is governor:
                self.governor = None
                if self is _process:
                    botocore.unregister_initializer(_watch)


class _ClientSlot(Slot):
    """Also has the slots of the client's Tables, in the order of their registration."""

    def __init__(self, session: Slot) -> None:
        self._session = session
        self._tables: dict[str, Slot] = {}

    def of_table(self, name: str) -> Slot:
        # A new dict, since other threads may be reading the old one.
        others = {table: slot for table, slot in self._tables.items() if slot.governor and table != name}
        self._tables = others | {name: self._tables.get(name) or Slot()}
        return self._tables[name]

    def governor_of(self, request: Request) -> Governor | None:
        """A Table's registration governs its client's other tables only if nothing else does."""
        general = self.governor or self._session.governor or _process.governor
        if not self._tables:
            return general
        own = self._tables.get(request.only_table or "")
        return (own and own.governor) or general or next(self._of_tables(), None)

    def is_governed(self) -> bool:
        general = self.governor or self._session.governor or _process.governor
        return any(each and each.settings.enabled for each in (general, *self._of_tables()))

    def _of_tables(self) -> Iterator[Governor]:
        return filter(None, (slot.governor for slot in reversed(self._tables.values())))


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
            sessions, clients = _search(set(_family(Session)))
            for session in sessions:
                _watch(session)
            for client in clients:
                _mark(client)
        return _process
    if isinstance(target, type):
        raise TypeError(f"register() takes a session, client, resource or Table, not the class {target.__name__}")
    if hasattr(target, "get_available_resources"):
        target = internals.inner_session(target)
    if isinstance(target, Session):
        _watch(target)
        token = internals.session_token(target)
        for client in _search(set())[1]:
            if internals.session_token_of(client) is token:
                _mark(client)
        return _session_slot(token)
    client = getattr(getattr(target, "meta", None), "client", target)
    if not isinstance(client, BaseClient):
        hint = "; enter its `async with` first" if hasattr(target, "__aenter__") else ""
        raise TypeError(f"register() takes a session, client, resource or Table, not {type(target).__name__}{hint}")
    if _service(client) not in _SERVICES:
        raise TypeError(f"register() takes a DynamoDB or DynamoDB Streams client, not one for {_service(client)}")
    is_table = getattr(getattr(target.meta, "resource_model", None), "name", None) == "Table"
    return _mark(client).of_table(short_name(target.name)) if is_table else _mark(client)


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


def _mark(client: Any) -> _ClientSlot:
    with _lock:
        own: _ClientSlot | None = vars(client).get(_MARK)
        if own is None:
            own = vars(client)[_MARK] = _ClientSlot(_session_slot(internals.session_token_of(client)))
            _install_on_first_call(client, own)
        return own


def _install_on_first_call(client: Any, own: _ClientSlot) -> None:
    event, reference, installed = f"provide-client-params.{_service(client)}", weakref.ref(client), False

    def install(**_: Any) -> None:
        nonlocal installed
        with _lock:
            if not installed and own.is_governed():
                client = reference()
                with internals.editing_events(client) as events:
                    events.unregister(event, install)
                    _hooks_class(client)(client, own.governor_of).install(client, events)
                installed = True

    client.meta.events.register(event, install)


def _hooks_class(client: Any) -> type[ClientHooks]:
    if not inspect.iscoroutinefunction(client.close):
        return ClientHooks
    from dynamo_retry.hooks.aio import AsyncClientHooks

    return AsyncClientHooks


def _service(client: Any) -> str:
    return str(client.meta.service_model.service_id.hyphenize())


def _search(session_classes: set[type]) -> tuple[list[Any], list[Any]]:
    """The sessions of these classes, and the DynamoDB clients of unwatched sessions.

    Nothing lists either, so the heap is searched, once, if there may be any that have not been found before.
    """
    classes = [
        cls for cls in _family(BaseClient) if cls.__name__ in _SERVICES.values() and not issubclass(cls, _Marked)
    ]
    found = _instances(session_classes | {cls for cls in classes if cls not in _found})
    _found.update({type(each): weakref.ref(each) for each in found if type(each) not in session_classes})
    sessions = [each for each in found if type(each) in session_classes]
    clients = filter(None, [reference() for cls in classes if (reference := _found.get(cls))])
    return list(filter(internals.is_built, sessions)), list(filter(internals.is_built, clients))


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

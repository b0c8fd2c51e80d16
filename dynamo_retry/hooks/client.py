"""The handlers on one client.

They stay on it for good, and leave a call to botocore's own handlers unless a registration governed the client when the
call began. So registering and unregistering never changes the rules under a call that is half done.
"""

import math
import weakref
from collections.abc import Callable, Hashable
from contextlib import closing
from functools import partial
from types import SimpleNamespace
from typing import Any, Protocol

from botocore.awsrequest import AWSResponse

from dynamo_retry import blocks, clock
from dynamo_retry.engine import decisions, ending, turns
from dynamo_retry.engine.call import ClientLimits
from dynamo_retry.engine.ending import Ending
from dynamo_retry.engine.state import Endpoint, State
from dynamo_retry.hooks import internals, powertools, replies, results, sockets
from dynamo_retry.hooks.exchange import Exchange, current
from dynamo_retry.policy import batches, transact
from dynamo_retry.policy.backoff import AttemptLimit, Stop, inherited_limit
from dynamo_retry.policy.classification import Failure, classify_exception
from dynamo_retry.settings import Settings

_PARAMS, _CALL, _OUTER = "dynamo_retry.params", "dynamo_retry.call", "dynamo_retry.outer"


class Governor(Protocol):
    _settings: Settings
    _state: State


class ClientHooks:
    asynchronous = False

    def __init__(self, client: Any, governor: Callable[[], Governor | None]) -> None:
        self._client, self._governor = weakref.ref(client), governor  # weak, so a dropped client closes at once
        config = client.meta.config
        attempts = config.retries.get("total_max_attempts")
        self._limits = ClientLimits(
            inherited_limit(attempts, config.retries["mode"] == "legacy") if attempts else AttemptLimit(),
            config.read_timeout or math.inf,
            config.connect_timeout or math.inf,
        )
        self._identity: Hashable = client.meta.endpoint_url, client.meta.region_name, internals.account_of(client)
        self._known: tuple[State, Endpoint] | None = None

    def install(self, client: Any, events: Any) -> None:
        service = client.meta.service_model.service_id.hyphenize()
        self._stock_retry = internals.handler_with_id(client, f"retry-config-{service}")
        events.unregister(f"needs-retry.{service}", unique_id=f"retry-config-{service}")
        events.register(f"needs-retry.{service}", self.needs_retry, unique_id=f"retry-config-{service}")
        events.register_last(f"before-parameter-build.{service}", self.keep_params)
        events.register_last(f"before-call.{service}", self.before_call)
        events.register_first("before-parse.*.*", self.before_parse)  # the earliest place: others may edit the body
        events.register_first(f"after-call.{service}", self.after_call)  # before the resource layer converts values
        events.register_first(f"after-call-error.{service}", self.after_call_error)
        # The rest of botocore's retry logic: its attempt limit's header, its quota, and adaptive mode's own pacing.
        self._stock_announce = internals.take_handler(events, f"request-created.{service}", "seed_max_attempts")
        self._stock_refund = internals.take_handler(events, f"after-call.{service}", "release_retry_quota")
        self._stock_pace = internals.take_handler(events, "before-send", "on_sending_request")
        if self._stock_pace:
            events.register("before-send", self.before_adaptive_send)
        internals.wrap_requests(client, batches.OPERATIONS, self._send_batch)
        self._install_transport(client)

    def keep_params(self, params: dict[str, Any], context: dict[str, Any], **_: Any) -> None:
        context[_PARAMS] = params  # so that the body need not be parsed

    def before_call(self, model: Any, params: dict[str, Any], context: dict[str, Any], **_: Any) -> Any:
        context[_OUTER] = current.get()
        call = self._begin(model.name, params, context)
        current.set(call)
        if call is None:
            if self._stock_announce:
                context.setdefault("retries", {})
                self._stock_announce(request=SimpleNamespace(context=context))
            return None
        context[_CALL] = call
        context["retries"] = {"invocation-id": next(call.state.call_ids)}  # or botocore asks the kernel for one
        if call.settings.unsafe_writes == "transact" and call.operation in transact.ACTIONS:
            call.send_as_transaction()
            if call.as_transaction:
                headers = params["headers"]
                headers["X-Amz-Target"] = headers["X-Amz-Target"].replace(call.operation, "TransactWriteItems")
        if turns.may_wait(call):
            powertools.exempt(call)
            return self._wait(turns.take_turn(call), partial(self._after_first_turn, call, params))
        return self._send(call, params, call.started)

    def before_parse(self, operation_model: Any, response_dict: dict[str, Any], **_: Any) -> None:
        call = current.get()
        if call is not None and call.owner is self:
            replies.inspect_body(call, response_dict, operation_model.output_shape is not None)

    def needs_retry(
        self, response: Any, operation: Any, caught_exception: Any, request_dict: dict[str, Any], **more: Any
    ) -> Any:
        """Returns 0 to retry, after waiting here, and None to stop. Never False: older botocore retries on that."""
        call: Exchange | None = request_dict["context"].get(_CALL)
        if call is None:
            more.update(response=response, operation=operation, caught_exception=caught_exception)
            return self._stock_retry and self._stock_retry(request_dict=request_dict, **more)
        call.replied = call.under_way = False
        if request_dict["body"] is not call.body:
            call.adopt(request_dict["body"])
        failure: Failure | None
        if response is None:
            if call.too_late:
                call.troubled()
                call.stop, call.too_late = Stop.DEADLINE, False
                return self._stop(call, response, operation)
            failure = classify_exception(caught_exception, asynchronous=self.asynchronous, connecting=call.connecting)
            call.connecting = False
        else:
            failure = replies.read_failure(call, response, operation, self._client)
        if failure is None:
            waits = decisions.after_success(call, response[1], len(call.reply_body))
        else:
            powertools.exempt(call)
            waits = decisions.after_failure(call, failure)
        if waits is None:
            return self._stop(call, response, operation) if call.history or call.asked_capacity else None
        return self._wait(waits, partial(self._after_later_turn, call, request_dict, response, operation))

    def before_adaptive_send(self, **kwargs: Any) -> Any:
        call = current.get()
        if call is not None and call.owner is self and call.settings.pacing:
            return None
        return self._stock_pace and self._stock_pace(**kwargs)

    def after_call(
        self, http_response: Any, parsed: dict[str, Any], model: Any, context: dict[str, Any], **_: Any
    ) -> None:
        call = _end(context)
        if call is None:
            if self._stock_refund:
                self._stock_refund(context=context, http_response=http_response)
        elif call.history:
            if call.under_way and call.history.sent:  # another `needs-retry` handler has overruled us
                call.stop = Stop.ATTEMPTS
                self._stop(call, (http_response, parsed), model)
            if error := results.conclude(call, self._client(), parsed):
                raise error

    def after_call_error(self, exception: Exception, context: dict[str, Any], **_: Any) -> None:
        call: Exchange | None = context.get(_CALL)
        if call is not None and call.stop is None:  # raised outside the retry loop
            if call.replied and replies.came_from_the_parser(exception):
                decisions.abandon(call, replies.unreadable())
            elif call.history:
                decisions.abandon(call, exception)
        _end(context)
        if call and call.history and not call.concluded:
            error = results.conclude(call, self._client())
            if error and error is not exception:
                raise error

    def _begin(self, operation: str, request_dict: dict[str, Any], context: dict[str, Any]) -> Exchange | None:
        governor, params = self._governor(), context.get(_PARAMS)
        if governor is None or params is None:
            return None
        settings, state, block_end = governor._settings, governor._state, math.inf
        if not settings.enabled:
            return None
        if block := blocks.current.get():
            settings, block_end = block.applied_to(settings), block.end
            if not settings.enabled:
                return None
        known = self._known
        if known is None or known[0] is not state:
            known = self._known = state, state.endpoint(self._identity)
        limits = self._limits
        if context.get("read_timeout"):  # from the caller's own handler
            limits = limits._replace(read_timeout=context["read_timeout"])
        call = Exchange(operation, params, request_dict["body"], settings, state, known[1], limits, block_end)
        call.owner = self
        if type(call.body) is not bytes:
            call.adopt(call.body)
        if block and block_end - call.started < 1:
            powertools.exempt(call)
        return call

    def _after_first_turn(self, call: Exchange, request_dict: dict[str, Any]) -> None:
        if call.stop is None:
            return self._send(call, request_dict, clock.now())
        current.set(request_dict["context"][_OUTER])
        raise results.conclude(call, self._client()) or AssertionError

    def _after_later_turn(self, call: Exchange, request_dict: dict[str, Any], response: Any, model: Any) -> int | None:
        if call.stop:
            self._stop(call, response, model)
            return None
        self._send(call, request_dict, clock.now())
        return 0

    def _send(self, call: Exchange, request_dict: dict[str, Any], now: float) -> None:
        call.begin_attempt(now)
        call.under_way = True
        request_dict["body"] = call.body
        request_dict["context"]["read_timeout"] = call.timeout if call.timeout < math.inf else None

    def _stop(self, call: Exchange, response: Any, model: Any) -> None:
        how = ending.choose(call)
        if how not in (Ending.RESULT, Ending.LAST_ERROR):
            # Raised here and not in `after-call`, so that other handlers get their `after-call-error`.
            raise results.conclude(call, self._client()) or AssertionError
        if response is not None and call.batch and how is Ending.RESULT:
            results.deliver_batch(call, response, model)
        elif response is not None and call.asked_capacity:
            response[1].pop("ConsumedCapacity", None)

    def _send_batch(self, send: internals.Handler, model: Any, request_dict: dict[str, Any]) -> Any:
        """No handler can turn a connection error into a response, yet a batch may have results to return."""
        try:
            return send(model, request_dict)
        except Exception as error:
            return self._salvage(error, model, request_dict)

    def _salvage(self, error: Exception, model: Any, request_dict: dict[str, Any]) -> Any:
        call: Exchange | None = request_dict["context"].get(_CALL)
        if not (call and call.batch and call.stop and ending.choose(call) is Ending.RESULT):
            raise error
        response: Any = AWSResponse(request_dict["url"], 200, {}, None), {"ResponseMetadata": {"HTTPHeaders": {}}}
        results.deliver_batch(call, response, model)
        return response

    def _wait(self, waits: turns.Waits, then: Callable[[], Any]) -> Any:
        with closing(waits):  # an interrupt gives up the place in the queue
            for seconds in waits:
                clock.sleep(seconds)
        return then()

    def _install_transport(self, client: Any) -> None:
        sockets.install(client)


def _end(context: dict[str, Any]) -> Exchange | None:
    if _OUTER in context:  # not for a Stubber's replies
        current.set(context.pop(_OUTER))
    call: Exchange | None = context.pop(_CALL, None)
    if call is not None and not call.history:
        call.state.stream.tally.healthy((*call.target, call.operation))
    return call

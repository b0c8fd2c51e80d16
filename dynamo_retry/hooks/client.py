"""The handlers on one client.

They stay on it for good, and leave a call to botocore's own handlers unless a registration governed the client when the
call began. So registering and unregistering never changes the rules under a call that is half done.
"""

import math
import weakref
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any

from dynamo_retry import blocks, clock
from dynamo_retry.engine.ending import FINISHED, Form
from dynamo_retry.engine.governor import Governor
from dynamo_retry.engine.observer import Observer
from dynamo_retry.engine.steps import Halt
from dynamo_retry.flow.messages import Describe, Wait
from dynamo_retry.hooks import internals, powertools, replies, results, sockets, wire
from dynamo_retry.hooks.driver import Driver, as_bytes
from dynamo_retry.policy import operations
from dynamo_retry.policy.backoff import Stop
from dynamo_retry.policy.classification import Kind, classify_exception
from dynamo_retry.policy.request import Request
from dynamo_retry.policy.rules import ClientConfig

# Keys in botocore's context for a call.
_PARAMS, _DRIVER, _OBSERVER, _OUTER = (f"dynamo_retry.{name}" for name in ("params", "driver", "observer", "outer"))
_REFRESH_SECONDS = 0.5

Then = Callable[[Driver, Any], Any]


class ClientHooks:
    """Turns botocore's events into the steps of a call's life, and sleeps where that says to wait."""

    asynchronous = False

    def __init__(self, client: Any, governor: Callable[[Request], Governor | None]) -> None:
        self._client: Callable[[], Any] = weakref.ref(client)  # weak, so a dropped client closes at once
        self._governor, config = governor, client.meta.config
        self._config = ClientConfig(
            config.retries.get("total_max_attempts"),
            config.retries["mode"] == "legacy",
            config.read_timeout or math.inf,
        )
        self._account = client.meta.region_name, internals.account_of(client)

    def install(self, client: Any, events: Any) -> None:
        service = client.meta.service_model.service_id.hyphenize()
        self._stock_retry = internals.handler_with_id(client, f"retry-config-{service}")
        events.unregister(f"needs-retry.{service}", unique_id=f"retry-config-{service}")
        events.register(f"needs-retry.{service}", self.needs_retry, unique_id=f"retry-config-{service}")
        events.register_last(f"before-parameter-build.{service}", self.keep_params)
        events.register_first("before-parse.*.*", self.before_parse)  # the earliest place: others may edit the body
        events.register_first(f"after-call.{service}", self.after_call)  # before the resource layer converts values
        events.register_first(f"after-call-error.{service}", self.after_call_error)
        # The rest of botocore's retry logic: its attempt limit's header, its quota, and adaptive mode's own pacing.
        self._stock_announce = internals.take_handler(events, f"request-created.{service}", "seed_max_attempts")
        self._stock_refund = internals.take_handler(events, f"after-call.{service}", "release_retry_quota")
        self._stock_pace = internals.take_handler(events, "before-send", "on_sending_request")
        if self._stock_pace:
            events.register("before-send", self.before_adaptive_send)
        internals.wrap_method(internals.endpoint(client), "make_request", self._make_request)
        self._install_transport(client)

    def keep_params(self, params: dict[str, Any], context: dict[str, Any], **_: Any) -> None:
        context[_PARAMS] = params  # so that the body need not be parsed

    def _begin(self, model: Any, params: dict[str, Any]) -> Any:
        """Takes the call to its first attempt. One that Stubber answers never gets here."""
        context = params["context"]
        context[_OUTER] = wire.current.get()
        request = None
        if (own_params := context.pop(_PARAMS, None)) is not None:
            request = Request(operations.named(model.name), as_bytes(params["body"]), own_params)
        if request and (governor := self._governor(request)):
            config, block = self._config, blocks.current.get()
            if context.get("read_timeout"):  # from the caller's own handler
                config = config._replace(read_timeout=context["read_timeout"])
            rules = governor.rules(request, config, block)
            if rules.settings.enabled is True:
                end = math.inf if block is None or powertools.is_closing_a_record(request) else block.end
                driver = context[_DRIVER] = Driver(params, model)
                step = driver.start(request, rules, (params["url"], self._account), governor.state, end)
                return self._follow(driver, step, self._send_or_raise, None) if driver.life else None
            if rules.settings.enabled:
                context[_OBSERVER] = Observer(request, rules.settings, governor.state.stream)
        wire.current.set(None)
        if self._stock_announce:
            context.setdefault("retries", {})
            self._stock_announce(request=SimpleNamespace(context=context))
        return None

    def before_parse(self, operation_model: Any, response_dict: dict[str, Any], **_: Any) -> None:
        if sent := wire.current.get():
            sent.inspect(response_dict, operation_model.output_shape is not None)

    def needs_retry(
        self, response: Any, operation: Any, caught_exception: Any, request_dict: dict[str, Any], **more: Any
    ) -> Any:
        """Returns 0 to retry, after waiting here, and None to stop. Never False: older botocore retries on that."""
        driver: Driver | None = request_dict["context"].get(_DRIVER)
        if driver is None:
            if observer := request_dict["context"].get(_OBSERVER):
                self._observe(observer, response, operation, caught_exception)
            more.update(response=response, operation=operation, caught_exception=caught_exception)
            return self._stock_retry and self._stock_retry(request_dict=request_dict, **more)
        sent = driver.wire
        if response is not None:
            failure = replies.of_response(sent, response, operation, self._client)
            if failure is None and driver.ends_on_shortcut(response[1]):
                return None
        elif sent.too_late and not driver.ending:
            return self._advance(driver, Halt(Stop.DEADLINE), self._retry_or_stop, None)
        else:
            failure = classify_exception(
                caught_exception, asynchronous=self.asynchronous, connecting=sent.failed_to_connect
            )
        outcome = driver.outcome(failure, {} if failure else response[1])
        return self._advance(driver, outcome, self._retry_or_stop, response)

    def before_adaptive_send(self, **kwargs: Any) -> Any:
        sent = wire.current.get()
        if sent and sent.attempt.rules.settings.pacing:
            return None
        return self._stock_pace and self._stock_pace(**kwargs)

    def after_call(self, http_response: Any, parsed: dict[str, Any], context: dict[str, Any], **_: Any) -> None:
        driver = _end(context, succeeded=http_response.status_code < 300)
        if driver is None:
            if self._stock_refund:
                self._stock_refund(context=context, http_response=http_response)
            return
        overruled = driver.ending is None and driver.life and driver.call.progress.sent  # by another `needs-retry`
        if overruled:
            driver.advance(Halt(Stop.ATTEMPTS))
            results.rewrite(driver, (http_response, parsed))
        if not driver.count_if_healthy() and (error := results.conclude(driver, self._client(), parsed)):
            raise error

    def after_call_error(self, exception: Exception, context: dict[str, Any], **_: Any) -> None:
        driver = _end(context, succeeded=False)
        if driver is None or driver.ending is None:  # the second, if it was interrupted before its first attempt
            return
        error = None if driver.count_if_healthy() else results.conclude(driver, self._client())
        if error and error is not exception:
            raise error

    def _observe(self, observer: Observer, response: Any, model: Any, exception: Exception) -> None:
        if response is None:
            observer.note(classify_exception(exception, asynchronous=self.asynchronous), {})
        elif response[0].status_code < 300:
            observer.note(None, response[1])
        else:
            observer.note(
                replies.of_error_reply(response[1], internals.content(response[0]), model, self._client()), {}
            )

    def _send_or_raise(self, driver: Driver, _: None) -> None:
        if driver.ending:
            self._raise(driver)

    def _raise(self, driver: Driver) -> None:
        """Ends the call with one of the plugin's own errors, so that later events find nothing of it."""
        _end(driver.context, succeeded=False)
        raise results.conclude(driver, self._client()) or AssertionError

    def _retry_or_stop(self, driver: Driver, response: Any) -> int | None:
        if driver.ending is None:
            return 0
        progress = driver.call.progress
        if driver.ending is not FINISHED or progress.troubled or progress.added:
            if driver.ending.form not in (Form.RESULT, Form.LAST_ERROR):
                # Raised here and not in `after-call`, so that other handlers get their `after-call-error`.
                self._raise(driver)
            results.rewrite(driver, response)
        return None

    def _make_request(self, make_request: internals.Handler, model: Any, request_dict: dict[str, Any]) -> Any:
        """Around botocore's loop, for what no event can do: retry an error that left it, or answer in its place."""
        self._begin(model, request_dict)
        while True:
            try:
                return make_request(model, request_dict)
            except Exception as error:
                if response := self._recover(error, request_dict):
                    return response
            except BaseException:
                wire.current.set(None)  # no after event fires, and the thread may live on
                raise

    def _recover(self, error: Exception, request_dict: dict[str, Any]) -> Any:
        """Returns a response, or None to try again, or raises."""
        driver: Driver | None = request_dict["context"].get(_DRIVER)
        if driver is None:
            raise error
        if driver.ending:
            return _respond_or_raise(driver, error)
        return self._advance(driver, self._interruption(driver, error), _respond_or_raise, error)

    def _interruption(self, driver: Driver, error: Exception) -> object:
        """What to tell a life that was waiting for an outcome when botocore raised."""
        latest = driver.call.progress.failure if driver.life else None
        if latest and error is latest.error:  # another `needs-retry` handler has overruled us
            return Halt(Stop.ATTEMPTS)
        failure = replies.of_stray_error(driver.wire, error, driver.model)
        unsent = failure.kind is Kind.UNREACHABLE and not driver.wire.reply  # credentials could not be renewed
        if unsent or not failure.is_local:
            return driver.outcome(failure, {})
        return Halt(Stop.PERMANENT, failure)

    def _advance(self, driver: Driver, answer: object, then: Then, argument: Any) -> Any:
        return self._follow(driver, driver.advance(answer), then, argument)

    def _follow(self, driver: Driver, step: Wait | Describe | None, then: Then, argument: Any) -> Any:
        """Takes the call to its next attempt or its ending, and returns `then(driver, argument)`."""
        return self._perform(driver, step, partial(then, driver, argument)) if step else then(driver, argument)

    def _perform(self, driver: Driver, step: Wait | Describe | None, then: Callable[[], Any]) -> Any:
        try:
            while step:
                if isinstance(step, Wait):
                    clock.sleep(step.seconds)
                step = driver.advance(self._describe(step) if isinstance(step, Describe) else None)
        except BaseException:
            driver.close()
            raise
        return then()

    def _describe(self, step: Describe) -> Any:
        try:
            with settings_for(step):
                return self._client().describe_table(TableName=step.table)
        except Exception as error:
            return error

    def _install_transport(self, client: Any) -> None:
        sockets.install(client)


def settings_for(step: Describe) -> blocks.Opener:
    return blocks.override(max_attempts=1, deadline=_REFRESH_SECONDS) if step.refresh else blocks.override()


def _respond_or_raise(driver: Driver, error: Exception) -> Any:
    if driver.ending is None:
        return None
    if response := driver.life and results.in_place_of_error(driver):
        return response
    raise error


def _end(context: dict[str, Any], *, succeeded: bool) -> Driver | None:
    if _OUTER in context:  # not for a Stubber's replies
        wire.current.set(context.pop(_OUTER))
    driver: Driver | None = context.pop(_DRIVER, None)
    if driver is None and (observer := context.pop(_OBSERVER, None)):
        observer.end(succeeded)
    return driver

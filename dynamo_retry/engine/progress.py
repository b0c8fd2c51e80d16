"""What has happened to one call so far."""

import itertools
from collections import deque
from collections.abc import Mapping
from typing import Any

from dynamo_retry.engine.steps import Attempt, Outcome
from dynamo_retry.flow.messages import Result, Standing
from dynamo_retry.policy import batches, extras, write_id
from dynamo_retry.policy.backoff import Backoff, Circumstances, Stop
from dynamo_retry.policy.classification import ACCESS_DENIED, Failure, Kind
from dynamo_retry.policy.reasons import ThrottlingReason, distinct
from dynamo_retry.policy.request import Request
from dynamo_retry.policy.rules import Rules

_MOST_LISTED = 100
_seniorities = itertools.count()


class Progress:
    """The attempts, whether the write is in doubt, and the batch."""

    troubled = False  # there is something to record
    finished = False  # the last reply needs no other attempt
    sent = throttles = copies = copies_won = entries_finished = 0
    waited = 0.0
    attempts: "deque[dict[str, Any]] | tuple[()]" = ()
    failure: Failure | None = None  # of the latest attempt
    trouble: Kind | None = None  # the latest of any sort, a queue at a pacer included
    reasons: tuple[ThrottlingReason, ...] = ()
    ambiguous: tuple[Failure, ...] = ()  # attempts at a write that may have been applied, for all that we know
    batch: batches.Batch | None = None
    advanced = False  # the latest round of the batch got something done
    confirmed: Mapping[str, Any] | None = None  # the reply that a write id has made up for
    added = extras.NONE  # every extra parameter that any attempt has had
    last_extras = extras.NONE
    standing = Standing()
    _waited_before = 0.0
    _backoff: Backoff | None = None

    def __init__(self, request: Request, rules: Rules) -> None:
        self.request, self._rules = request, rules  # the request is what is to be sent next

    @property
    def extras_denied(self) -> bool:
        """Whether the last attempt may have failed only for what we added. A token in doubt forbids any change."""
        denied = self.failure is not None and self.failure.code == ACCESS_DENIED and bool(self.last_extras)
        return denied and not (self.ambiguous and self.request.has_token)

    @property
    def undone(self) -> float:
        """The share of the call's work that is left."""
        return self.batch.left / self.batch.total if self.batch else 1.0

    def note_wait(self, seconds: float) -> None:
        self.troubled = True
        self.waited += seconds

    def note_cause(self, cause: Failure | None) -> None:
        """Of a failure, or of a queue."""
        self.troubled = True
        if cause:
            self.trouble, self.reasons = cause.kind, distinct(self.reasons + cause.reasons)

    def note(self, attempt: Attempt, outcome: Outcome) -> Result:
        self.sent += 1
        if attempt.extras or self.added:
            self.last_extras, self.added = attempt.extras, self.added | attempt.extras
        if outcome.body is not attempt.body:  # what another handler made of it is what gets judged and resent
            self.request = extras.adopted(self.request, attempt.extras, outcome.body)
        if outcome.copied:
            self.troubled = True
            self.copies += 1
            self.copies_won += outcome.copy_won
        if outcome.failure:
            self._failed(outcome.failure)
            return Result(self.standing.seniority, outcome.seconds, outcome.failure, extras=attempt.extras)
        request, reply = self.request, outcome.reply
        if self.batch or batches.may_be_unfinished(request, reply):
            return self._round(outcome)
        self.finished = True
        if self.troubled:
            self._list(None, _request_id(reply))
            self.ambiguous = ()
        return Result(self.standing.seniority, outcome.seconds, None, reply, outcome.size)

    def note_halt(self, failure: Failure | None) -> None:
        self.troubled = True
        if failure and failure.ambiguous:
            self.sent += 1
            self._failed(failure)
        elif failure:
            self.failure = failure

    def next_wait(self, failure: Failure, circumstances: Circumstances) -> float | Stop:
        self._backoff = self._backoff or Backoff(self._rules)
        return self._backoff.after(failure, circumstances)

    def _failed(self, failure: Failure) -> None:
        request, self.advanced, self.finished = self.request, False, False
        if failure.kind is Kind.PERMANENT and not (self.troubled or failure.ambiguous):
            self.failure = failure  # an answer such as a failed condition, which is no trouble of ours
            if not self.extras_denied:
                return
        if self.ambiguous and (attribute := self._rules.settings.write_id):
            self.confirmed = write_id.confirmed_reply(request, attribute, failure)
        if self.confirmed is not None:
            self.finished, self.ambiguous = True, ()
        elif failure.ambiguous and not request.reads:
            # The newest of each sort will do, however long the call goes on.
            sorts = {(each.abandoned, bool(each.response)): each for each in self.ambiguous}
            sorts.pop((failure.abandoned, bool(failure.response)), None)
            self.ambiguous = (*sorts.values(), failure)
        elif request.has_token and all(map(failure.disproves, self.ambiguous)):
            self.ambiguous = ()
        self._list(failure, failure.request_id)

    def _round(self, outcome: Outcome) -> Result:
        batch = self.batch or batches.start(self.request)
        before = batch.left
        done = batch.absorb(outcome.reply, outcome.size)
        failure = done.failure and done.failure._replace(request_id=_request_id(outcome.reply))
        remainder = batch.remainder()
        self.entries_finished += before - batch.left if self.batch else 0
        self.advanced, self.finished = done.progressed, not (batch.left and self._rules.settings.complete_batches)
        if not batch.left:
            self.ambiguous = ()
        if self.batch or not self.finished:
            self.batch, self.troubled = batch, True
        if not self.finished:
            self.request = remainder
        if done.progressed:
            self._backoff = None
        if failure or self.troubled:
            self._list(failure, _request_id(outcome.reply))
        return Result(
            self.standing.seniority,
            outcome.seconds,
            failure,
            outcome.reply,
            outcome.size,
            left=remainder.entries,
            throttled=done.throttled,
        )

    def _list(self, failure: Failure | None, request_id: str | None) -> None:
        wait, self._waited_before = self.waited - self._waited_before, self.waited
        self.attempts = self.attempts or deque(maxlen=_MOST_LISTED)
        self.attempts.append({"Code": failure and failure.code, "RequestId": request_id, "Wait": round(wait, 6)})
        self.failure = failure
        if failure:
            seniority = self.standing.seniority
            self.standing = Standing(next(_seniorities) if seniority is None else seniority, bool(self.ambiguous))
            self.throttles += failure.kind is Kind.THROTTLE
            self.note_cause(failure)


def _request_id(reply: Mapping[str, Any]) -> str | None:
    request_id: str | None = reply.get("ResponseMetadata", {}).get("RequestId")
    return request_id

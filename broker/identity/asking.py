"""Principals whose rights are asked of their backend, one by one, and the answers that are kept.

An answer that is in use is asked for again when half of its time is up, in the background. So a
busy client never waits, and carries on through an outage of the backend.
"""

import asyncio
import time
from functools import partial
from itertools import islice
from typing import NamedTuple

from leveret.broker.auth.login import Peer
from leveret.broker.auth.principal import Principal
from leveret.broker.auth.questions import Question, Unanswered, Waiters
from leveret.broker.identity.backend import Backend, BackendError
from leveret.broker.identity.calls import Calls
from leveret.broker.server.runtime import Runtime
from leveret.broker.server.tasks import Tasks
from leveret.protocol.content.errors import ChannelError

_ANSWER_BYTES = 400
_QUESTION_BYTES = 3000
_LEAST_SWEEP_S = 0.05
_SWEPT_AT_ONCE = 100
_MOST_OPEN = 1024
_AT_ONCE = 8
"""Of one principal's questions, so that it leaves the backend to the others."""

# An operation may need several answers, and the first must last until the last has come. So while
# a principal's operations are waiting or being retried, its answers outlast their time.
_RETRY_S = 1.0
_GRACE_S = 60


class AskedPrincipal(Principal):
    """A backend may extend it, with what it needs to answer, or with rights known in advance."""

    def __init__(self, name: str, backend: str) -> None:
        super().__init__(name, backend)
        self.is_asked = True
        self.proven_tags: list[str] = []
        """Those from the backend that checked its password, if that was another."""
        self.answers: Answers | None = None
        """Set by the chain."""

    def may_enter(self, vhost: str) -> bool:
        return self._recall(Question(vhost))

    def may(self, vhost: str, right: str, kind: str, name: str) -> bool:
        return self._recall(Question(vhost, kind, name, right))

    def may_use_topic(
        self, vhost: str, right: str, exchange: str, routing_key: str, client_id: str = ""
    ) -> bool:
        return self._recall(Question(vhost, "topic", exchange, right, routing_key))

    def refusal(self, what: str) -> ChannelError:
        if self.answers is not None:
            self.answers.forget_refusals()
        return super().refusal(what)

    def _recall(self, question: Question) -> bool:
        return self.answers is not None and self.answers.recall(question)


class _Answer(NamedTuple):
    is_granted: bool
    asked_s: float
    life_s: float


class Asker:
    """It puts questions to one backend, and sees that the answers go when they are old."""

    def __init__(
        self, runtime: Runtime, backend: Backend, calls: Calls, grant_s: float, refusal_s: float
    ) -> None:
        self.runtime = runtime
        self.backend = backend
        self.calls = calls
        self.grant_s = grant_s
        self.refusal_s = refusal_s
        self.tasks = Tasks()
        self._holders: dict[Answers, None] = {}
        self._is_sweeping = False

    def note_answer(self, holder: "Answers") -> None:
        self._holders[holder] = None
        if not self.runtime.node.memory.may_keep_rights():
            largest = max(self._holders, key=len)
            largest.forget_oldest(len(largest) // 2)
        if not self._is_sweeping:
            self._is_sweeping = True
            self.tasks.spawn(self.runtime, self._sweep())

    def forget_all(self) -> None:
        for holder in self._holders:
            holder.forget_oldest(len(holder))

    async def _sweep(self) -> None:
        while self._holders:
            await asyncio.sleep(max(self.grant_s / 4, _LEAST_SWEEP_S))
            for done, holder in enumerate(list(self._holders), 1):
                holder.forget_old()
                if not holder:
                    del self._holders[holder]
                if done % _SWEPT_AT_ONCE == 0:
                    await asyncio.sleep(0)
        self._is_sweeping = False


class Answers:
    """Those about one principal."""

    def __init__(self, asker: Asker, principal: AskedPrincipal, peer: Peer) -> None:
        self._asker = asker
        self._principal = principal
        self._peer = peer
        self._memory = asker.runtime.node.memory
        self._known: dict[Question, _Answer] = {}  # The oldest first.
        self._passing: set[Question] = set()  # Refusals that are kept only for a retry.
        self._open: dict[Question, Waiters] = {}
        self._awaited = 0
        self._retry_until_s = 0.0
        self._slots = asyncio.Semaphore(_AT_ONCE)

    def __len__(self) -> int:
        return len(self._known)

    def recall(self, question: Question) -> bool:
        """Raises Unanswered."""
        answer, now_s = self._known.get(question), time.monotonic()
        if answer is not None and self._holds(question, answer, now_s):
            if now_s - answer.asked_s > (answer.life_s / 2 or _RETRY_S):
                self._ask(question, is_awaited=False)
            return answer.is_granted
        self._forget(question)
        raise Unanswered(self._principal.name, self._ask(question, is_awaited=True))

    def forget_old(self) -> None:
        """Its publishers then check again, and so renew the answers that they rely on."""
        self._principal.version += 1
        now_s, old = time.monotonic(), []
        for question, answer in self._known.items():
            if now_s - answer.asked_s < self._asker.grant_s:
                break
            if not self._holds(question, answer, now_s):
                old.append(question)
        for question in old:
            self._forget(question)

    def forget_refusals(self) -> None:
        """An operation has ended in one, and the next is to ask anew."""
        for question in list(self._passing):
            self._forget(question)

    def forget_oldest(self, count: int) -> None:
        self._principal.version += 1
        for question in list(islice(self._known, count)):
            self._forget(question)

    def _holds(self, question: Question, answer: _Answer, now_s: float) -> bool:
        is_busy = self._awaited > 0 or now_s < self._retry_until_s
        is_renewing = answer.is_granted and question in self._open
        return is_renewing or now_s < answer.asked_s + answer.life_s + is_busy * _GRACE_S

    def _ask(self, question: Question, *, is_awaited: bool) -> Waiters:
        if question not in self._open:
            if len(self._open) >= _MOST_OPEN:
                return next(reversed(self._open.values()))
            self._open[question] = Waiters()
            self._awaited += is_awaited
            self._memory.client_bytes += _QUESTION_BYTES
            self._asker.tasks.spawn(self._asker.runtime, self._learn(question, is_awaited))
        return self._open[question]

    async def _learn(self, question: Question, is_awaited: bool) -> None:
        asker, principal = self._asker, self._principal
        ask = partial(asker.backend.answer, principal, question, self._peer)
        subject = f"access to {question.kind} {question.name or question.vhost!r}"
        try:
            async with self._slots:
                is_granted = await asker.calls.make(ask, f"{subject} for user {principal.name!r}")
            life_s = asker.grant_s if is_granted else asker.refusal_s
        except BackendError:
            is_granted = question in self._known and self._known[question].is_granted
            life_s = asker.grant_s if is_granted else 0
        self._keep(question, _Answer(is_granted, time.monotonic(), life_s))
        self._awaited -= is_awaited
        self._memory.client_bytes -= _QUESTION_BYTES
        waiters = self._open.pop(question)
        waiters.is_answered = True
        if is_awaited or waiters.retries:
            self._retry_until_s = time.monotonic() + _RETRY_S
        for retry in waiters.retries:
            asker.runtime.run(retry)

    def _keep(self, question: Question, answer: _Answer) -> None:
        if self._forget(question) and not answer.is_granted:
            self._principal.version += 1
        self._known[question] = answer
        if not (answer.is_granted or answer.life_s):
            self._passing.add(question)
        self._memory.right_bytes += _size_bytes(question)
        self._asker.note_answer(self)

    def _forget(self, question: Question) -> bool:
        if self._known.pop(question, None) is None:
            return False
        self._passing.discard(question)
        self._memory.right_bytes -= _size_bytes(question)
        return True


def _size_bytes(question: Question) -> int:
    return _ANSWER_BYTES + len(question.name) + len(question.routing_key)

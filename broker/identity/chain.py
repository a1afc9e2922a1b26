"""The chain of backends, which are tried in order until one accepts a login.

One that is slow does not hold up those after it for long: they are then tried beside it, and the
first to accept wins.
"""

import asyncio
import logging
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext, suppress

from leveret.broker.auth.login import BEARER, Authenticator, Login
from leveret.broker.auth.principal import INTERNAL, Combined, Principal
from leveret.broker.identity.asking import AskedPrincipal
from leveret.broker.identity.backend import Backend, BackendError
from leveret.broker.identity.guesses import Guess, Guesses
from leveret.broker.identity.internal import InternalBackend
from leveret.broker.identity.members import Member
from leveret.broker.server.backend_settings.chain import ChainSettings, Step
from leveret.broker.server.runtime import Runtime
from leveret.broker.server.tasks import cancel, spawn

log = logging.getLogger("leveret.auth")

_MOST_TASKS = 40_000
"""A login has one, and one more for each step. A backend's own line is full long before."""
_PATIENCE_S = 0.5
_LITTLE_PATIENCE_S = 0.02
_AILING_S = 10
"""For how long a step gets little patience, once it has used up the whole."""

_STORED_USERS = Step(INTERNAL, INTERNAL)
_Outcome = Principal | BackendError | None


@asynccontextmanager
async def authenticating(
    runtime: Runtime, settings: ChainSettings, backends: list[Backend]
) -> AsyncIterator[None]:
    """Have the hub's logins go through these backends, and close them in the end."""
    chain = runtime.hub.authenticator = Chain(runtime, settings, backends)
    try:
        for backend in backends:
            backend.start()
        yield
    finally:
        if runtime.failure is None:  # Or a client might ask a backend that has closed.
            runtime.stop_serving()
        await chain.close()


class Chain(Authenticator):
    def __init__(self, runtime: Runtime, settings: ChainSettings, backends: list[Backend]) -> None:
        super().__init__(runtime.node.users, runtime.hub.limits.logins)
        self._runtime = runtime
        self._steps = settings.steps()
        self._internal = InternalBackend(runtime.node, runtime.hasher)
        self._members = {
            each.name: Member(runtime, each, settings) for each in (self._internal, *backends)
        }
        self._token_steps = [
            step
            for step in self._steps
            if any(self._members[name].backend.takes_tokens for name in step)
        ]
        self._guesses = Guesses(settings.failure_delay / 1000)
        self._ailing_until_s = dict.fromkeys(self._steps, 0.0)
        self._tasks: set[asyncio.Task[_Outcome]] = set()

    def begin(self, login: Login) -> None:
        name, password, steps = login.name, login.password, self._steps_for(login)
        is_guessable = login.mechanism != BEARER and login.renews is None
        guess = self._guesses.of(login.peer.host(), name, password) if is_guessable else None
        is_slowed = guess is not None and self._guesses.delay_s(guess) > 0
        if steps[:1] == [_STORED_USERS] and not is_slowed and self._is_quick(login):
            user = self._internal.authenticate_now(name, password)
            if user is not None or (len(steps) == 1 and self._internal.is_settled(name, password)):
                self._conclude(login, guess, user)
                return
        if len(self._tasks) >= _MOST_TASKS:
            login.refuse("too many logins are under way")
        else:
            login.on_abandon = self._keep(spawn(self._runtime, self._log_in(login, guess))).cancel

    def can_renew(self, principal: Principal) -> bool:
        return any(str(step) == principal.backend for step in self._token_steps)

    def clear_cache(self) -> None:
        for member in self._members.values():
            member.clear_cache()

    def backend(self, name: str) -> Backend:
        return self._members[name].backend

    async def close(self) -> None:
        await cancel(*self._tasks)
        for member in self._members.values():
            await member.close()

    def _steps_for(self, login: Login) -> list[Step]:
        if login.renews is not None:
            return [step for step in self._token_steps if str(step) == login.renews.backend]
        if login.mechanism == BEARER:
            members = self._members
            return [
                each for each in self._steps if members[each.authentication].backend.takes_tokens
            ]
        return self._steps

    def _is_quick(self, login: Login) -> bool:
        return self._internal.is_quick(login.name, login.password)

    def _keep(self, task: asyncio.Task[_Outcome]) -> asyncio.Task[_Outcome]:
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def _log_in(self, login: Login, guess: Guess | None) -> None:
        async with nullcontext() if guess is None else self._guesses.turn(guess):
            outcome = await self._try_steps(login)
            if not isinstance(outcome, Principal):
                await self._take_as_long_as_a_hash(login)
            self._conclude(login, guess, outcome)

    async def _take_as_long_as_a_hash(self, login: Login) -> None:
        """For a name that has none. It comes last, so that other backends' users do not wait."""
        is_tried = any(step.authentication == INTERNAL for step in self._steps_for(login))
        if is_tried and not self._internal.is_settled(login.name, login.password):
            with suppress(BackendError):
                await self._members[INTERNAL].log_in(login.name, login.password, login.peer)

    def _conclude(self, login: Login, guess: Guess | None, outcome: _Outcome) -> None:
        if guess is not None:
            self._guesses.note(guess, is_right=isinstance(outcome, Principal))
        if isinstance(outcome, BackendError):
            login.refuse("an authentication backend failed; see the broker's log")
        elif outcome is None or outcome.has_expired(self._runtime.node.scheduler.now_ms):
            login.refuse()
        elif (old := login.renews) and (old.subject, old.name) != (outcome.subject, outcome.name):
            log.warning("%s: the new secret of %r is another's", login.peer.name, old.name)
            login.refuse()
        else:
            login.accept(outcome, self.rules)

    async def _try_steps(self, login: Login) -> _Outcome:
        """A step that is overtaken goes on to its end, so that its failure is reported."""
        steps, tried = self._steps_for(login), []
        try:
            for step in steps:
                tried.append(self._keep(spawn(self._runtime, self._try(step, login))))
                if step is not steps[-1]:
                    await self._await_briefly(step, tried[-1])
                if _accepted(tried):
                    break
            while not _accepted(tried) and (running := [t for t in tried if not t.done()]):
                await asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED)
        except asyncio.CancelledError:
            for task in tried:
                task.cancel()
            raise
        return _accepted(tried) or next(filter(None, (task.result() for task in tried)), None)

    async def _await_briefly(self, step: Step, task: asyncio.Task[_Outcome]) -> None:
        if step == _STORED_USERS:  # It always answers, and its passwords are for no other to see.
            await asyncio.wait([task])
            return
        is_ailing = time.monotonic() < self._ailing_until_s[step]
        await asyncio.wait([task], timeout=_LITTLE_PATIENCE_S if is_ailing else _PATIENCE_S)
        if task.done():
            self._ailing_until_s[step] = 0
        elif not is_ailing:
            self._ailing_until_s[step] = time.monotonic() + _AILING_S

    async def _try(self, step: Step, login: Login) -> _Outcome:
        password, peer = login.password, login.peer
        try:
            if step.authentication == INTERNAL and self._is_quick(login):
                proof = self._internal.authenticate_now(login.name, password)
            else:
                proof = await self._members[step.authentication].log_in(login.name, password, peer)
            if proof is None or step.authorization == step.authentication:
                return proof
            if step.authorization == INTERNAL:
                rights = self._internal.authenticate_now(proof.name, None)
            else:
                member = self._members[step.authorization]
                rights = await member.log_in(proof.name, password, peer, is_proven=True)
        except BackendError as error:
            return error
        if isinstance(rights, AskedPrincipal):
            rights.proven_tags = proof.tags
        return None if rights is None or proof.is_deleted else Combined(proof, rights)


def _accepted(tried: list[asyncio.Task[_Outcome]]) -> Principal | None:
    outcomes = (task.result() for task in tried if task.done())
    return next((each for each in outcomes if isinstance(each, Principal)), None)

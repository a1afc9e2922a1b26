"""Repeated failures are slowed, however they arrive, and lock nobody out."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack
from functools import partial
from types import SimpleNamespace

from leveret.broker.identity import guesses as module
from leveret.broker.identity.guesses import AT_ONCE, FREE_FAILURES, Guesses
from support.logins import logs_in
from support.management import Management


def fail(guesses, times, host="here", name="ann"):
    for number in range(times):
        guesses.note(guesses.of(host, name, f"wrong{number}"), is_right=False)


def delay_s(guesses, host="here", name="ann"):
    return guesses.delay_s(guesses.of(host, name, "any"))


async def attempt(guesses, password):
    """Returns its password, once that has been checked."""
    guess = guesses.of("here", "ann", password)
    async with guesses.turn(guess):
        await asyncio.sleep(0)
        guesses.note(guess, is_right=password.startswith("right"))
    return password


def test_the_delay_doubles_up_to_its_limit():
    guesses, delays = Guesses(2), []
    for _ in range(11):
        delays.append(delay_s(guesses))
        fail(guesses, 1)
    assert delays == [0, 0, 0, 0, 0, 0.25, 0.5, 1, 2, 2, 2]


def test_other_names_and_addresses_are_not_slowed_and_a_success_ends_it():
    guesses = Guesses(2)
    fail(guesses, 20)
    assert delay_s(guesses, name="bob") == delay_s(guesses, host="there") == 0
    guesses.note(guesses.of("here", "ann", "right"), is_right=True)
    assert delay_s(guesses) == 0


def test_failures_are_forgotten_in_time(monkeypatch):
    guesses = Guesses(2)
    fail(guesses, 20)
    later = module.time.monotonic() + 301
    monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: later))
    assert delay_s(guesses) == 0


def test_tokens_and_certificates_are_no_guesses():
    assert Guesses(2).of("here", "ann", "x" * 101) is Guesses(2).of("here", "ann", None) is None
    assert Guesses(0).of("here", "ann", "password") is None


def test_only_the_latest_sources_are_kept():
    guesses = Guesses(2)
    fail(guesses, 20)
    for number in range(5000):
        fail(guesses, 1, name=str(number))
    assert delay_s(guesses) == 0


async def test_a_burst_has_only_a_few_of_its_guesses_checked_without_a_wait():
    guesses = Guesses(3600)
    burst = [asyncio.create_task(attempt(guesses, f"guess{n}")) for n in range(300)]
    for _ in range(2000):
        await asyncio.sleep(0)
    assert FREE_FAILURES <= sum(each.done() for each in burst) < FREE_FAILURES + AT_ONCE
    for each in burst:
        each.cancel()


async def test_guesses_that_a_backend_never_answers_hold_nobody_past_the_limit():
    guesses = Guesses(0.05)
    async with AsyncExitStack() as unanswered:
        for number in range(AT_ONCE):
            await unanswered.enter_async_context(
                guesses.turn(guesses.of("here", "ann", str(number)))
            )
        assert await attempt(guesses, "right") == "right"


async def test_many_good_passwords_for_one_name_all_pass():
    guesses, passwords = Guesses(3600), [f"right{n}" for n in range(1000)]
    assert await asyncio.gather(*(attempt(guesses, each) for each in passwords)) == passwords


def test_amqp_and_http_count_together(start):
    broker = start(auth_failure_delay=800)
    api = Management(broker.management_port, "guest:wrong")
    for _ in range(FREE_FAILURES):
        assert not logs_in(broker.port, "guest", "wrong")
    start_s = time.monotonic()
    assert api.request("GET", "whoami").status == 401
    assert not logs_in(broker.port, "guest", "wrong")
    assert time.monotonic() - start_s > 0.29  # It waited for an eighth, and then a quarter.


def test_a_flood_from_its_own_address_does_not_lock_a_user_out(start):
    broker = start(auth_failure_delay=200)
    for number in range(FREE_FAILURES + 3):
        assert not logs_in(broker.port, "guest", str(number))
    passwords = [*map(str, range(30)), "guest", *map(str, range(30, 40))]
    with ThreadPoolExecutor(len(passwords)) as pool:
        outcomes = list(pool.map(partial(logs_in, broker.port, "guest"), passwords))
    assert outcomes == [each == "guest" for each in passwords]

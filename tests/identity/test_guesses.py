"""Repeated failures are slowed, however they arrive, and lock nobody out."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from leveret.broker.identity import guesses as module
from leveret.broker.identity.guesses import AT_ONCE, FREE_FAILURES, Guesses
from support.amqp_client import ConnectionClosedError
from support.management import Management


def fail(guesses, times, host="here", name="ann"):
    for number in range(times):
        guesses.note(guesses.of(host, name, f"wrong{number}"), is_right=False)


def delay_s(guesses, host="here", name="ann"):
    return guesses.delay_s(guesses.of(host, name, "any"))


async def attempt(guesses, password):
    """Says whether it was checked."""
    guess = guesses.of("here", "ann", password)
    async with guesses.turn(guess) as is_allowed:
        if is_allowed:
            await asyncio.sleep(0)
            guesses.note(guess, is_right=password.startswith("right"))
        return is_allowed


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


async def test_a_burst_has_only_a_few_of_its_guesses_checked():
    guesses = Guesses(2)
    checked = await asyncio.gather(*(attempt(guesses, f"guess{n}") for n in range(300)))
    assert FREE_FAILURES <= sum(checked) <= FREE_FAILURES + 3 * AT_ONCE


async def test_a_burst_does_not_shut_out_the_password_that_last_worked():
    guesses = Guesses(0.5)
    await attempt(guesses, "right")
    fail(guesses, 20)
    checked = await asyncio.gather(*(attempt(guesses, p) for p in [*"abcdefgh", "right"]))
    assert checked == [True] * AT_ONCE + [False] * (8 - AT_ONCE) + [True]


async def test_many_clients_with_an_old_password_do_not_shut_out_the_new_one():
    guesses = Guesses(0.05)
    fail(guesses, 20)
    assert all(await asyncio.gather(*(attempt(guesses, p) for p in ["old"] * 100 + ["right"])))


async def test_many_good_passwords_for_one_name_all_pass():
    guesses = Guesses(2)
    assert all(await asyncio.gather(*(attempt(guesses, f"right{n}") for n in range(1000))))


def test_amqp_and_http_count_together_and_the_right_password_still_works(start):
    broker = start(auth_failure_delay=1000)
    api = Management(broker.management_port)
    api.get("whoami")

    def guess(number):
        if number % 2:
            return api.as_user(f"guest:{number}").request("GET", "whoami").body["reason"]
        with pytest.raises(ConnectionClosedError, match="403") as refusal:
            broker.connect("guest", str(number))
        return refusal.value.text

    with ThreadPoolExecutor(40) as pool:
        reasons = list(pool.map(guess, range(40)))
    for of_one_protocol in (reasons[::2], reasons[1::2]):
        assert any("too many failed logins for user 'guest'" in each for each in of_one_protocol)
    broker.connect()
    api.get("whoami")

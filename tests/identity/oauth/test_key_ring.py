"""Following a provider's keys through rotations and outages, on a clock that the test moves."""

import asyncio
import socket
import threading
import time

import pytest

from leveret.broker.identity.backend import BackendError
from leveret.broker.identity.oauth.key_ring import KeyRing
from leveret.broker.identity.oauth.refreshed import PAUSE_S
from leveret.broker.server.backend_settings.oauth import PathTable, ProviderSettings
from leveret.broker.server.certificates import Certificates
from leveret.broker.server.setting_types import SettingsError
from support.oauth import CERTIFICATES, DISCOVERY, KEYS, Issuer, private_key, public_jwk, public_pem


class Clock:
    now_s = 0

    def __call__(self):
        return self.now_s


def make_ring(clock=time.monotonic, **settings):
    return KeyRing(ProviderSettings(**settings), CERTIFICATES, clock)


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def ring(issuer, clock):
    return make_ring(clock, issuer=issuer.url)


async def test_an_unknown_key_is_looked_for_in_one_flight_at_a_bounded_rate(issuer, ring):
    assert all(await asyncio.gather(*(ring.find("one") for _ in range(100))))
    issuer.publish("one", "two")
    start_s = time.monotonic()
    found = await asyncio.gather(*map(ring.find, ["stray", *["two"] * 100]))
    assert [key is not None for key in found] == [False, *[True] * 100]
    assert time.monotonic() - start_s > 0.9 * PAUSE_S
    assert (issuer.count(DISCOVERY), issuer.count(KEYS)) == (1, 2)


async def test_a_key_that_was_withdrawn_stops_working_though_nobody_asks(issuer, clock):
    ring = make_ring(clock, issuer=issuer.url, key_refresh=1)
    keeping = asyncio.create_task(ring.keep_fresh())
    assert await ring.find("one")
    issuer.publish("two")
    clock.now_s += PAUSE_S
    while await ring.find("one"):  # noqa: ASYNC110
        await asyncio.sleep(0.01)
    keeping.cancel()


@pytest.mark.parametrize(
    ("page", "reason"),
    [
        (503, "answered with the status 503"),
        (302, "answered with the status 302"),
        (b"<html>", "did not answer with a JSON object"),
        (b"[" * 100_000, "did not answer with a JSON object"),
        ({"keys": 7}, "no list of keys"),
        (b" " * (2**20 + 1), "over 1048576 bytes"),
    ],
    ids=lambda value: str(value)[:20],
)
async def test_an_outage_keeps_known_keys_and_is_logged_once(
    issuer, ring, clock, caplog, page, reason
):
    assert await ring.find("one")
    issuer.pages[KEYS] = issuer.pages[DISCOVERY] = page
    for _ in range(2):
        clock.now_s += PAUSE_S
        with pytest.raises(BackendError, match=reason):
            await ring.find("two")
        assert await ring.find("one")
    assert caplog.text.count(reason) == 1
    assert issuer.count("/realm/elsewhere") == 0
    issuer.publish("two")
    clock.now_s += 1000
    assert await ring.find("two")


async def test_a_hanging_provider_delays_no_known_key_and_outlasts_a_caller(issuer, ring, clock):
    assert await ring.find("one")
    asked, answer = threading.Event(), threading.Event()

    def hang(_):
        asked.set()
        answer.wait()
        return {"keys": [public_jwk("two")]}

    issuer.pages[KEYS] = hang
    clock.now_s += PAUSE_S
    impatient, patient = (asyncio.create_task(ring.find("two")) for _ in range(2))
    await asyncio.to_thread(asked.wait)
    assert await ring.find("one")
    impatient.cancel()
    answer.set()
    assert await patient


async def test_a_provider_that_is_down_is_named():
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unheard.getsockname()[1]}/keys"
        with pytest.raises(BackendError, match=f"cannot read {url}: "):
            await make_ring(jwks_uri=url).find("one")


async def test_published_keys_that_are_unfit_are_passed_over(issuer, ring):
    issuer.pages[KEYS]["keys"] += [
        {"kty": "oct", "kid": "shared", "k": "c2VjcmV0" * 8},
        public_jwk("two", kid="private", d="AQAB"),
        public_jwk("two", kid="encrypting", use="enc", alg="RSA-OAEP"),
        public_jwk("two", kid="broken", n=7),
        public_jwk("two", kid=["listed"]),
        {"kty": ["RSA"], "kid": "odd"},
        "text",
    ]
    assert await ring.find("one")
    unfit = ["shared", "private", "encrypting", "broken", "odd"]
    assert await asyncio.gather(*map(ring.find, unfit)) == [None] * len(unfit)


async def test_discovery_cannot_lead_away_from_tls(issuer, ring):
    issuer.pages[DISCOVERY]["jwks_uri"] = f"{issuer.url}/keys".replace("http:", "ftp:")
    with pytest.raises(BackendError, match=r"jwks_uri .* is not an https URL"):
        await ring.find("one")


@pytest.mark.parametrize(
    ("url", "may_call"),
    [
        ("https://id.example/realm", True),
        ("http://localhost:8080", True),
        ("http://[::1]/", True),
        ("http://id.example", False),
        ("http://127.0.0.1.example", False),
        ("https://user:secret@id.example", False),
        ("https://id.example:port", False),
        ("javascript://id.example/%0aalert(1)", False),
        ("id.example", False),
    ],
)
def test_the_urls_that_may_be_called(url, may_call):
    assert ProviderSettings().may_call(url) is may_call


async def test_the_providers_certificate_is_checked(tmp_path):
    with Issuer(tmp_path) as issuer, Issuer(tmp_path) as other:
        assert await make_ring(issuer=issuer.url, tls_ca=issuer.ca_file).find("one")
        assert await make_ring(issuer=issuer.url, tls_verify=False).find("one")
        misnamed = issuer.url.replace("localhost", "127.0.0.1")
        for url, ca in [
            (issuer.url, None),
            (issuer.url, other.ca_file),
            (misnamed, issuer.ca_file),
        ]:
            with pytest.raises(BackendError, match="certificate verify failed"):
                await make_ring(issuer=url, tls_ca=ca).find("one")
    with pytest.raises(SettingsError, match=r"cannot use oauth_tls_ca .* No such file"):
        make_ring(issuer=issuer.url, tls_ca=tmp_path / "missing")


async def test_the_providers_authority_is_renewed(tmp_path, clock):
    with Issuer(tmp_path) as issuer, Issuer(tmp_path) as other:
        settings = ProviderSettings(issuer=issuer.url, tls_ca=other.ca_file)
        ring = KeyRing(settings, certificates := Certificates(), clock)
        with pytest.raises(BackendError, match="certificate verify failed"):
            await ring.find("one")
        issuer.ca_file.replace(other.ca_file)
        await certificates.renew()
        clock.now_s += PAUSE_S
        assert await ring.find("one")


async def test_a_changed_file_is_read_and_a_half_written_one_is_not(key_file, clock, caplog):
    ring = make_ring(clock, signing_keys=PathTable(k=key_file))
    changed = public_pem(private_key("two"))
    for content, name in [(changed[:100], "one"), (changed, "two")]:
        key_file.write_bytes(content)
        clock.now_s += PAUSE_S
        await ring.refresh()
        assert (await ring.find("k")).material == private_key(name).public_key()
    assert f"cannot use the signing key {key_file}" in caplog.text

"""Which tokens are believed."""

import asyncio
import base64
import datetime as dt
import hmac
import json
import time
from itertools import pairwise

import jwt
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa

from leveret.broker.identity.oauth import TokenRefused
from leveret.broker.server.setting_types import SettingsError
from leveret.broker.server.tasks import Pace
from support.oauth import private_key, public_jwk, public_pem, sign

PEM = serialization.Encoding.PEM
SECRET = b"0123456789abcdef" * 2


def encoded(data):
    return base64.urlsafe_b64encode(data).decode().rstrip("=")


def with_header(header, sign_with=lambda _: b""):
    text = f"{encoded(json.dumps(header).encode())}.{sign().split('.')[1]}"
    return f"{text}.{encoded(sign_with(text.encode()))}"


def certificate(key):
    name = x509.Name.from_rfc4514_string("CN=provider")
    day = dt.datetime(2020, 1, 1, tzinfo=dt.UTC)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, day, day)
    return builder.sign(key, hashes.SHA256()).public_bytes(PEM)


async def test_a_good_token_gives_its_subject_until_it_expires(make_backend):
    expiry = int(time.time()) + 90
    principal = await make_backend().verify(sign(exp=expiry + 0.5, nbf=time.time() + 30) + "\n")
    assert (principal.name, principal.expires_ms) == ("alice", expiry * 1000)


@pytest.mark.parametrize(
    ("claims", "reason"),
    [
        ({"exp": 1}, "it expired"),
        ({"exp": 0}, "it expired"),
        ({"exp": -(10**400)}, "it expired"),
        ({"exp": None}, "no expiry"),
        ({"exp": "4102444800"}, "exp is not a number"),
        ({"exp": float("inf")}, "exp is not a number"),
        ({"exp": float("nan")}, "exp is not a number"),
        ({"exp": True}, "exp is not a number"),
        ({"nbf": 4102444800}, "not valid yet"),
        ({"iat": 4102444800}, "not valid yet"),
        ({"aud": "rabbitmq-2"}, "fits no resource server"),
        ({"aud": {"rabbitmq": 1}}, "fits no resource server"),
        ({"aud": None}, "fits no resource server"),
        ({"sub": "a\nb"}, "name is unprintable"),
        ({"sub": "\ud800"}, "name is unprintable"),
        ({"sub": "é" * 128}, "over 255 bytes"),
        ({"padding": "x" * 25_000}, "longer than 32768 bytes"),
    ],
)
async def test_claims_that_are_refused(make_backend, claims, reason):
    with pytest.raises(TokenRefused, match=reason):
        await make_backend().verify(sign(claims))


async def test_the_checks_that_can_be_turned_off(make_backend):
    backend = make_backend(verify_aud=False, require_exp=False)
    assert (await backend.verify(sign(aud="other", exp=None))).expires_ms == 0
    with pytest.raises(TokenRefused, match="it expired"):
        await backend.verify(sign(exp=1))


@pytest.mark.parametrize("name", [None, "https://other.example", 7])
async def test_the_issuer_must_be_the_one_that_is_set(make_backend, issuer, name):
    with pytest.raises(TokenRefused, match="its issuer"):
        await make_backend(issuer=issuer.url).verify(sign(iss=name))


@pytest.mark.parametrize(
    "password",
    ["", "secret", "a.b.c", "é.é.é", "e30.W10.", f"e30.{encoded(b'[' * 20_000)}."],
    ids=lambda password: password[:10],
)
async def test_a_password_that_is_no_token_is_left_to_other_backends(make_backend, password):
    assert await make_backend().verify(password) is None


async def test_a_signature_must_be_right_and_of_the_keys_own_kind(make_backend, key_file):
    def keyed_by_the_public_key(text):
        return hmac.digest(key_file.read_bytes(), text, "sha256")

    header, _, signature = sign().split(".")
    cases = {
        f"{header}.{sign(sub='eve').split('.')[1]}.{signature}": "signature is wrong",
        sign(key=private_key("two")): "signature is wrong",
        sign(kid="two"): "key 'two' is unknown",
        sign(kid=None, key=private_key("one")): "names no key",
        with_header({"alg": "RS256", "kid": "one"}): "signature is wrong",
        with_header({"alg": "none", "kid": "one"}): "is not allowed",
        with_header({"alg": ["RS256"], "kid": "one"}): "is not allowed",
        with_header({"kid": "one"}): "is not allowed",
        with_header(
            {"alg": "HS256", "kid": "one"}, keyed_by_the_public_key
        ): "does not fit its key",
    }
    backend = make_backend()
    for token, reason in cases.items():
        with pytest.raises(TokenRefused, match=reason):
            await backend.verify(token)


async def test_algorithms_can_be_narrowed_and_a_default_key_named(make_backend):
    backend = make_backend(algorithms="PS256", default_key="one")
    assert await backend.verify(sign(kid=None, key=private_key("one"), algorithm="PS256"))
    with pytest.raises(TokenRefused, match="'RS256' is not allowed"):
        await backend.verify(sign())
    with pytest.raises(SettingsError, match="oauth_algorithms takes some of RS256"):
        make_backend(algorithms="RS256,none")


@pytest.mark.parametrize(
    "saved", [bytes, lambda data: b"\xef\xbb\xbf\r\n" + data.replace(b"\n", b"\r\n") + b"\r\n"]
)
async def test_every_kind_of_key_file(make_backend, tmp_path, saved):
    one, curve = private_key("one"), ec.generate_private_key(ec.SECP384R1())
    edwards = ed25519.Ed25519PrivateKey.generate()
    plain = serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    files = [
        (one.public_key().public_bytes(PEM, serialization.PublicFormat.PKCS1), one, "RS512"),
        (certificate(one), one, "RS256"),
        (one.private_bytes(PEM, *plain), one, "RS256"),
        (public_pem(curve), curve, "ES384"),
        (public_pem(edwards), edwards, "EdDSA"),
        (json.dumps(public_jwk("one"), indent=1).encode(), one, "PS256"),
        (jwt.algorithms.RSAAlgorithm.to_jwk(one).encode(), one, "RS256"),
        (jwt.algorithms.ECAlgorithm.to_jwk(curve).encode(), curve, "ES384"),
        (json.dumps({"keys": [public_jwk("one", kid="k")]}).encode(), one, "RS256"),
        (json.dumps({"kty": "oct", "k": encoded(SECRET)}).encode(), SECRET, "HS256"),
    ]
    for data, key, algorithm in files:
        (tmp_path / "key").write_bytes(saved(data))
        backend = make_backend(signing_keys={"k": tmp_path / "key"})
        assert await backend.verify(sign(kid="k", key=key, algorithm=algorithm)), data


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (None, "No such file"),
        (lambda: SECRET, "and no JWK"),
        (lambda: public_pem(private_key("one"))[:200], "holds no public key"),
        (lambda: public_pem(rsa.generate_private_key(65537, 1024)), "RSA needs 2048 bits"),
        (lambda: b'{"kty": "oct", "k": "c2VjcmV0"}', "too weak"),
        (lambda: b'{"kty": "RSA", "k": "c2VjcmV0"}', "not a whole JWK"),
        (lambda: b'{"kty": "oct", "k": "c2VjcmV0', "Unterminated string"),
        (lambda: json.dumps(public_jwk("one", alg="HS256")).encode(), "alg does not fit"),
        (lambda: json.dumps(public_jwk("one", use="enc")).encode(), "not for signatures"),
        (lambda: b'{"keys": [{"kty": "oct", "k": "c2VjcmV0"}]}', "none of its keys"),
    ],
)
async def test_a_bad_key_file_stops_the_start(make_backend, tmp_path, content, reason):
    if content:
        (tmp_path / "key").write_bytes(content())
    with pytest.raises(SettingsError, match=f"signing key {tmp_path}/key: .*{reason}") as refusal:
        make_backend(signing_keys={"k": tmp_path / "key"})
    assert "c2VjcmV0" not in str(refusal.value)


async def test_the_user_is_named_by_the_first_claim_that_has_a_name(make_backend):
    backend = make_backend(preferred_username_claims="nickname, email")
    tokens = [
        sign(nickname="al", email="a@shop.example"),
        sign(nickname=["al"], email="a@shop.example"),
        sign(nickname=""),
        sign(sub=None, client_id="billing"),
    ]
    names = [(await backend.verify(token)).name for token in tokens]
    assert names == ["al", "a@shop.example", "alice", "billing"]


async def test_each_resource_server_has_its_own_provider_and_meanings(make_backend, issuer):
    issuer.publish("two")
    servers = {"dev": {"issuer": issuer.url, "scope_prefix": "d."}, "test": {}}
    backend = make_backend(resource_servers=servers, additional_scopes_key="roles")
    roles = ["rabbitmq.tag:a", "d.tag:b", "test.tag:c"]
    assert (await backend.verify(sign(roles=roles))).tags == ["a"]
    assert (await backend.verify(issuer.sign(aud="dev", kid="two", roles=roles))).tags == ["b"]
    assert (await backend.verify(sign(aud="test account", roles=roles))).tags == ["c"]
    for token, reason in {
        issuer.sign(aud="dev"): "key 'one' is unknown",
        issuer.sign(kid="two"): "key 'two' is unknown",
        sign(aud=["rabbitmq", "test"]): "fits more than one",
    }.items():
        with pytest.raises(TokenRefused, match=reason):
            await backend.verify(token)


async def test_a_crowd_of_tokens_is_checked_a_few_at_a_time(make_backend, issuer):
    backend, token = make_backend(issuer=issuer.url), issuer.sign()
    checks, done = [asyncio.create_task(backend.verify(token)) for _ in range(100)], [0]
    while done[-1] < len(checks):
        await asyncio.sleep(0)
        done.append(sum(check.done() for check in checks))
    assert max(after - before for before, after in pairwise(done)) <= Pace.AT_ONCE
    assert {check.result().name for check in checks} == {"alice"}

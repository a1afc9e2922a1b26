"""Signing keys. The key, and never the token, says which algorithms may be used with it."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import jwt
from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed448, ed25519, rsa

_RSA = ("RS256", "RS384", "RS512", "PS256", "PS384", "PS512")
_CURVES = {"secp256r1": "ES256", "secp256k1": "ES256K", "secp384r1": "ES384", "secp521r1": "ES512"}
_HMAC_BYTES = {"HS256": 32, "HS384": 48, "HS512": 64}
_MIN_RSA_BITS = 2048
_READERS = {"RSA": "RS256", "EC": "ES256", "OKP": "EdDSA", "oct": "HS256"}
"""For each type of JWK, an algorithm that can read it."""

ALGORITHMS = (*_RSA, *_CURVES.values(), "EdDSA", *_HMAC_BYTES)


class Key(NamedTuple):
    material: Any
    algorithms: tuple[str, ...]

    def __repr__(self) -> str:
        return "Key(...)"  # It may be a secret.


Keys = dict[str, Key]
"""By id, which is empty for one that has none."""


def read_key_file(key_id: str, path: Path) -> Keys:
    """A key or a certificate in PEM, a JWK, or a set of JWKs with ids of their own.

    Raises ValueError, with a message that quotes nothing from the file.
    """
    try:
        text = path.read_text("utf-8-sig")
    except OSError as error:
        raise ValueError(error.strerror) from None
    except UnicodeDecodeError:
        raise ValueError("it is not saved as UTF-8") from None
    if not text.lstrip().startswith("{"):
        return {key_id: _from_pem(text.encode())}
    document = json.loads(text)
    if "keys" not in document:
        return {key_id: _from_jwk(document)}
    keys = read_key_set(document, is_public=False)
    if document["keys"] and not keys:
        raise ValueError("none of its keys is fit to check signatures")
    return keys


def read_key_set(document: dict[str, Any], *, is_public: bool) -> Keys:
    """Keys that are not fit to check signatures are left out. Raises ValueError."""
    listed = document.get("keys")
    if not isinstance(listed, list):
        raise ValueError("it has no list of keys")
    keys = {}
    for jwk in listed:
        if not isinstance(jwk, dict) or not isinstance(jwk.get("kid", ""), str):
            continue
        if is_public and (jwk.get("kty") == "oct" or "d" in jwk):  # Anyone could sign with it.
            continue
        with suppress(ValueError):
            keys[jwk.get("kid", "")] = _from_jwk(jwk)
    return keys


def _from_pem(pem: bytes) -> Key:
    material: object
    try:
        if b"CERTIFICATE-----" in pem:
            material = x509.load_pem_x509_certificate(pem).public_key()
        elif b"PRIVATE KEY-----" in pem:
            material = serialization.load_pem_private_key(pem, None).public_key()
        else:
            material = serialization.load_pem_public_key(pem)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        raise ValueError("it holds no public key or certificate in PEM, and no JWK") from None
    return Key(material, _algorithms(material))


def _from_jwk(jwk: dict[str, Any]) -> Key:
    if jwk.get("use", "sig") != "sig":
        raise ValueError("its key is not for signatures")
    public = {name: value for name, value in jwk.items() if name != "d"}
    try:
        material = jwt.PyJWK(public, _READERS[jwk["kty"]]).key
    except (jwt.PyJWTError, LookupError, TypeError, ValueError):
        raise ValueError("it is not a whole JWK of the type RSA, EC, OKP or oct") from None
    algorithms = tuple(each for each in _algorithms(material) if jwk.get("alg", each) == each)
    if not algorithms:
        raise ValueError("its alg does not fit its key")
    return Key(material, algorithms)


def _algorithms(material: object) -> tuple[str, ...]:
    match material:
        case rsa.RSAPublicKey() if material.key_size >= _MIN_RSA_BITS:
            return _RSA
        case ec.EllipticCurvePublicKey() if material.curve.name in _CURVES:
            return (_CURVES[material.curve.name],)
        case ed25519.Ed25519PublicKey() | ed448.Ed448PublicKey():
            return ("EdDSA",)
        case bytes() if len(material) >= _HMAC_BYTES["HS256"]:
            return tuple(name for name, size in _HMAC_BYTES.items() if len(material) >= size)
    raise ValueError(
        f"its key is too weak, or of an unknown kind: RSA needs {_MIN_RSA_BITS} bits, "
        f"and a secret {_HMAC_BYTES['HS256']} bytes"
    )

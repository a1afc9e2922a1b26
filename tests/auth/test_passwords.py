"""The formats of password hashes, and which one a user ends up with."""

import argon2
import bcrypt
import pytest

from leveret.broker.auth import passwords
from leveret.broker.auth.passwords import DEFAULT_ALGORITHM as SHA256
from leveret.broker.auth.passwords import Given, choose, from_hash, from_text, upgraded
from leveret.broker.auth.slow_hashes import ARGON2ID, BCRYPT
from leveret.broker.definitions.rehearsal import empty_node
from leveret.broker.engine.node.user_records import read_user, user_entry
from leveret.broker.engine.operations import admin
from leveret.protocol.content.errors import ChannelError

SHA512 = "rabbit_password_hashing_sha512"
TAIL = "$c29tZXNhbHQ$" + "A" * 43


def bcrypt_of(password):
    return bcrypt.hashpw(password.encode(), bcrypt.gensalt(4, b"2a")).decode()


def cheap_argon2id_of(password):
    return argon2.PasswordHasher(1, 8, 1).hash(password)


def matches(text, password):
    return passwords.matches(text, password.hash, password.algorithm)


@pytest.mark.parametrize("algorithm", [SHA256, SHA512, ARGON2ID])
@pytest.mark.parametrize("text", ["pässword", "not utf-8 \udcff", "a\0b", "x" * 1000])
def test_only_the_password_matches_its_hash(algorithm, text):
    password = from_text(text, algorithm)
    assert matches(text, password)
    assert not matches(text[:-1], password)


def test_bcrypt_takes_no_password_for_another():
    long, short = from_hash(bcrypt_of("x" * 72), BCRYPT), from_hash(bcrypt_of("ab"), BCRYPT)
    assert (matches("x" * 72, long), matches("x" * 73, long)) == (True, False)
    assert (matches("ab", short), matches("ab\0ab", short)) == (True, False)


@pytest.mark.parametrize(
    "name", [None, "lavinmq_bcrypt", "Bcrypt", "rabbit_password_hashing_bcrypt"]
)
def test_bcrypt_goes_by_any_name_that_lavinmq_takes(name):
    password = choose(Given(None, bcrypt_of("secret"), name), SHA256)
    assert (password.algorithm, matches("secret", password)) == (BCRYPT, True)


@pytest.mark.parametrize(("usual", "made_by"), [(ARGON2ID, SHA256), (SHA512, SHA512)])
def test_a_hash_in_rabbitmqs_format_need_not_name_its_algorithm(usual, made_by):
    password = choose(Given(hash=passwords.hash_password("secret", made_by)), usual)
    assert (password.algorithm, matches("secret", password)) == (made_by, True)


@pytest.mark.parametrize(
    ("password_hash", "problem"),
    [
        ("$argon2id$v=19$m=4194304,t=2,p=1" + TAIL, "m must be from 8 times p to 65536"),
        ("$argon2id$v=19$m=19456,t=4000000000,p=1" + TAIL, "t at most 10"),
        ("$argon2id$v=19$m=19456,t=2,p=255" + TAIL, "p at most 8"),
        ("$argon2id$v=19$m=8,t=2,p=2" + TAIL, "m must be from 8 times p"),
        ("$argon2id$v=19$m=19456,t=0,p=1" + TAIL, "not of the form"),
        ("$argon2i$v=19$m=19456,t=2,p=1" + TAIL, "not of the form"),
        ("$argon2id$v=19$m=19456,t=2,p=1" + TAIL + "\n", "not of the form"),
        ("$argon2id$v=19$m=8,t=1,p=1" + TAIL + "AA", "not of the form"),
        ("$argon2id$v=19$m=8,t=1,p=1" + TAIL[:-1] + "B", "not of the form"),
        ("$2a$31$" + "." * 53, "not from 4 to 14"),
        ("$2a$03$" + "." * 53, "not from 4 to 14"),
        ("$2a$04$" + "z" * 53, "not a bcrypt hash"),
        ("$2a$04$short", "not a bcrypt hash"),
    ],
)
def test_a_hash_that_is_malformed_or_too_costly_is_refused(password_hash, problem):
    with pytest.raises(ChannelError) as refusal:
        choose(Given(hash=password_hash), SHA256)
    assert problem in refusal.value.reason
    assert password_hash not in refusal.value.reason


@pytest.mark.parametrize("make", [bcrypt_of, cheap_argon2id_of, passwords.hash_password])
@pytest.mark.parametrize("text", ["guest", "", "other"])
def test_what_the_engine_asks_of_a_password_is_stored_with_it(make, text):
    user = admin.put_user(empty_node(0), "guest", [], choose(Given(hash=make(text)), SHA256))
    stored = read_user(user_entry(user)).password
    assert (stored.is_guest, stored.is_blank) == (text == "guest", text == "")


@pytest.mark.parametrize(
    ("password", "usual", "expected"),
    [
        (from_text("x"), ARGON2ID, True),
        (from_hash(bcrypt_of("x"), BCRYPT), ARGON2ID, True),
        (from_hash(cheap_argon2id_of("x"), ARGON2ID), ARGON2ID, True),
        (from_text("x", ARGON2ID), ARGON2ID, False),
        (from_hash(bcrypt_of("x"), BCRYPT), SHA256, False),
        (from_text("x"), SHA512, False),
    ],
)
def test_only_a_weaker_hash_is_upgraded_and_only_to_argon2id(password, usual, expected):
    assert passwords.needs_upgrade(password, usual) == expected


def test_the_hash_that_was_upgraded_does_not_come_back_unless_argon2id_is_given_up():
    first = from_text("secret")
    strong = upgraded(first, "secret")
    assert first.hash not in repr(strong)
    assert choose(Given(hash=first.hash), ARGON2ID, strong) is strong
    assert choose(Given("secret"), ARGON2ID, strong) is strong
    assert choose(Given(hash=first.hash), SHA256, strong) == first
    assert choose(Given("secret"), SHA256, strong).algorithm == SHA256
    other = from_text("other")
    assert choose(Given(hash=other.hash), ARGON2ID, strong) == other


def test_an_upgrade_undoes_no_change_and_revives_no_user():
    node, first, second = empty_node(0), from_text("first"), from_text("second")
    strong = upgraded(first, "first")
    admin.put_user(node, "ann", [], first)
    user = admin.put_user(node, "ann", [], second)
    admin.upgrade_password(node, "ann", first, strong)
    assert user.password is second
    admin.delete_user(node, "ann")
    admin.upgrade_password(node, "ann", second, strong)
    assert "ann" not in node.users

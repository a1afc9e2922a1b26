"""Commands leave the choice of a hash to `password_hashing`."""

import json

import pytest

from support.management import Management


@pytest.fixture
def daemon(make_daemon):
    return make_daemon("--password-hashing", "argon2id", management=True).start()


def test_rabbitmqctl_sets_and_checks_argon2id(rabbitmqctl, daemon):
    def algorithm_of(name):
        return Management(daemon.management_port).get(f"users/{name}")["hashing_algorithm"]

    rabbitmqctl("add_user", "ann", "first")
    assert algorithm_of("ann") == "leveret_argon2id"
    hashed = rabbitmqctl("-q", "hash_password", "first").strip()
    rabbitmqctl("add_user", "bob", hashed, "--pre-hashed-password")
    assert algorithm_of("bob") == "rabbit_password_hashing_sha256"
    rabbitmqctl("change_password", "bob", "second")
    assert algorithm_of("bob") == "leveret_argon2id"
    assert rabbitmqctl("-q", "authenticate_user", "bob", "second") == "Success\n"
    assert rabbitmqctl.run("authenticate_user", "bob", "first").code == 65


def test_an_administrator_for_a_definitions_file_gets_argon2id(shell, monkeypatch):
    monkeypatch.setenv("LEVERET_PASSWORD_HASHING", "argon2id")
    printed = shell("data", "add-admin", "ann", "--as-definitions", stdin=b"secret\n")
    assert json.loads(printed)["users"][0]["password_hash"].startswith("$argon2id$")

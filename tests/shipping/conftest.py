import os

import pytest

from leveret.broker.cli.configuration import gather
from support.containers import build_image, docker_socket


@pytest.fixture(scope="session")
def image(tmp_path_factory):
    return os.environ.get("IMAGE") or build_image(tmp_path_factory.mktemp("image"))


@pytest.fixture(scope="session")
def docker_env(tmp_path_factory):
    """The variables that lead Docker's clients to the engine under test, and to no other."""
    home = tmp_path_factory.mktemp("engine")
    with docker_socket(home) as host:
        yield {
            "PATH": os.environ["PATH"],
            "HOME": str(home),
            "DOCKER_HOST": host,
            "TESTCONTAINERS_HOST_OVERRIDE": "127.0.0.1",
            "TESTCONTAINERS_CONNECTION_MODE": "docker_host",
            # Each of these would pull an image.
            "TESTCONTAINERS_RYUK_DISABLED": "true",
            "TESTCONTAINERS_CHECKS_DISABLE": "true",
        }


@pytest.fixture
def read(tmp_path):
    """Gives the settings that a rabbitmq.conf and some variables come to."""

    def read(text="", **variables):
        (tmp_path / "rabbitmq.conf").write_bytes(text.encode())
        return gather({}, {"LEVERET_RABBITMQ_DIR": str(tmp_path), **variables}, None)

    return read

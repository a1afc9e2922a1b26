import pytest

from leveret.broker.cli.configuration import gather


@pytest.fixture
def read(tmp_path):
    """Gives the settings that a rabbitmq.conf and some variables come to."""

    def read(text="", **variables):
        (tmp_path / "rabbitmq.conf").write_bytes(text.encode())
        return gather({}, {"LEVERET_RABBITMQ_DIR": str(tmp_path), **variables}, None)

    return read

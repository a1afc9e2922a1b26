from contextlib import ExitStack

import pytest

from support.embedded import Embedded
from support.slapd import GROUPS, PEOPLE, Slapd


@pytest.fixture(scope="session")
def slapd(tmp_path_factory):
    """Shared, so a test changes only entries of its own."""
    with Slapd(tmp_path_factory.mktemp("slapd")) as server:
        yield server


@pytest.fixture
def start(slapd, caplog):
    """Starts brokers that ask `slapd`, and let in all who bind. Takes settings less `ldap_`."""
    with ExitStack() as brokers:

        def start(others=None, **given):
            usual = {
                "servers": slapd.url,
                "tls_ca": slapd.ca_file,
                "user_dn": f"uid=${{username}},{PEOPLE}",
                "group_base": GROUPS,
                "vhost_query": None if "groups" in given else "{constant, true}",
            }
            settings = {f"ldap_{name}": value for name, value in (usual | given).items()}
            settings |= {"auth_backends": "internal,ldap", "management": True} | (others or {})
            return brokers.enter_context(Embedded(**settings))

        yield start
    ours = [each for each in caplog.get_records("call") if each.name.startswith("leveret")]
    assert not [each for each in ours if each.exc_info or "pässword" in each.getMessage()]

import pytest

from leveret.broker.identity.oauth.backend import OAuthBackend
from leveret.broker.server.settings import make_settings
from support.oauth import CERTIFICATES, Issuer, private_key, public_pem


@pytest.fixture
def issuer():
    with Issuer() as running:
        yield running


@pytest.fixture
def key_file(tmp_path):
    (path := tmp_path / "one.pem").write_bytes(public_pem(private_key("one")))
    return path


@pytest.fixture
async def make_backend(key_file):
    """Takes settings without their `oauth_`. Unless they name a provider, it has the key "one"."""
    made = []

    def make(**given):
        usual = {"resource_server_id": "rabbitmq"}
        if not given.keys() & {"issuer", "jwks_uri"}:
            usual["signing_keys"] = {"one": key_file}
        values = {f"oauth_{name}": value for name, value in (usual | given).items()}
        settings = make_settings({"auth_backends": "oauth", **values})
        made.append(OAuthBackend(settings, CERTIFICATES))
        return made[-1]

    yield make
    for backend in made:
        await backend.close()

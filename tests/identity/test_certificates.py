"""A backend's certificates are renewed like the broker's own."""

import ssl

import trustme

from support.amqp_client import eventually
from support.auth_service import AuthService
from support.certificates import Mount, pair
from support.management import Management


def test_the_http_backend_takes_renewed_files(start, tmp_path):
    old, new, context = trustme.CA(), trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    new.issue_cert("127.0.0.1").configure_cert(context)
    new.configure_trust(context)
    context.verify_mode = ssl.CERT_REQUIRED
    mount = Mount(tmp_path, **pair(old, b"one"), ca=old.cert_pem.bytes(), key_password_file=b"one")
    with AuthService(context) as service:
        settings = service.settings(**mount.settings("auth_http_tls_"))
        api = Management(start(**settings, tls_refresh_interval=10).management_port)

        def is_accepted():
            return api.post("auth/check", {"username": "app", "password": "app"})["accepted"]

        assert not is_accepted()
        mount.update(**pair(new, b"two"), ca=new.cert_pem.bytes(), key_password_file=b"two")
        eventually(is_accepted, "the new files to be used")

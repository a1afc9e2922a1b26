import json

import pytest

from leveret.broker.auth.passwords import hash_password
from support.cluster import fill
from support.management import Management

pytestmark = pytest.mark.cluster


def test_an_upgraded_hash_is_mirrored_and_the_next_leaders_definitions_keep_it(
    make_cluster, tmp_path
):
    user = {"name": "guest", "tags": "administrator", "password_hash": hash_password("guest")}
    rights = {"user": "guest", "vhost": "/", "configure": ".*", "write": ".*", "read": ".*"}
    document = {"vhosts": [{"name": "/"}], "users": [user], "permissions": [rights]}
    (tmp_path / "users.json").write_text(json.dumps(document))
    options = "--password-hashing=argon2id", f"--definitions={tmp_path}"
    cluster = make_cluster(*options).start()
    old = cluster.leader()
    fill(old, "confirmed after the upgrade")
    upgraded = Management(old.management_port).get("users/guest")
    assert upgraded["hashing_algorithm"] == "leveret_argon2id"
    old.kill()
    new = cluster.leader(besides=old)
    assert Management(new.management_port).get("users/guest") == upgraded

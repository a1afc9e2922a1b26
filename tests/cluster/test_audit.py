"""The audit log is mirrored like any message."""

import pytest

pytestmark = pytest.mark.cluster


def test_the_audit_log_goes_on_after_a_failover(cluster):
    first = cluster.leader()
    first.api.put("queues/%2F/q")
    before = first.api.get("audit")["entries"]
    first.kill()
    second = cluster.leader()
    second.api.delete("queues/%2F/q")
    latest, *earlier = second.api.get("audit")["entries"]
    assert (latest["action"], latest["id"]) == ("queue.deleted", before[0]["id"] + 1)
    assert earlier == before

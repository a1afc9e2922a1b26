from leveret.broker.engine.queues.delivery import RETRY


def test_a_transient_messages_wait_and_failures_pass_to_no_other(rig):
    rig.declare("jobs", {"x-retry-delay": 60_000, "x-delivery-limit": 1})
    rig.publish("jobs", [0])
    rig.publish("jobs", [1], delivery_mode=1)
    rig.resolve(rig.get("jobs", 2)[1:], RETRY)
    rig.spill()
    rig.crash()
    rig.publish("jobs", [2])
    rig.crash()
    assert rig.numbers("jobs") == [0, 2]
    rig.resolve(rig.get("jobs", 2), RETRY)
    rig.wait(60_001)
    assert rig.numbers("jobs") == [0, 2]

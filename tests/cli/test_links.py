from support.amqp_client import eventually


def test_shovels(leveret, embedded):
    assert "No shovels" in leveret("shovels")
    assert "Added" in leveret("shovels", "set", "s", "src-queue=in", "dest-queue=out")
    edit = "src-queue=in", "dest-queue=out", "src-prefetch-count=5"
    assert "Replaced" in leveret("shovels", "set", "s", *edit)
    eventually(lambda: "running" in leveret("shovels"), "the shovel")
    channel = embedded.connect().channel()
    channel.put("in", "m")
    assert channel.fetch("out").text == "m"
    assert "in on amqp:///%2F" in leveret("shovels")
    leveret("shovels", "restart", "s")
    assert "src-queue or src-exchange" in leveret.refusal("shovels", "set", "s", "dest-queue=out")
    leveret("shovels", "delete", "s")
    assert leveret.json("shovels") == []


def test_a_shovel_is_warned_of_and_its_deletion_counted(leveret, embedded):
    ends = "src-exchange=amq.fanout", "dest-uri=amqp:///absent", "dest-queue=out"
    code, _, err = leveret.run("shovels", "set", "s", *ends)
    assert (code, "delivers to virtual host 'absent'" in err) == (0, True)
    eventually(lambda: "vhost absent not found" in leveret("shovels"), "the link's error")
    channel = embedded.connect().channel(confirm=True)
    for body in "abc":
        channel.publish("amq.fanout", "", body)
    assert leveret("shovels", "delete", "s") == (
        "Deleted shovel 's'. Destroyed 3 messages and 1 queue.\n"
    )


def test_federation(leveret, embedded):
    leveret("federation", "name", "london")
    leveret("federation", "set", "up", "uri=amqp:///absent")
    leveret("federation", "group", "europe", "up")
    leveret("policies", "set", "p", "^amq.topic$", "federation-upstream-set=europe")
    eventually(lambda: "vhost absent not found" in leveret("federation"), "the link's error")
    leveret("federation", "set", "up", "uri=amqp://", "exchange=amq.fanout")
    eventually(lambda: "running" in leveret("federation"), "the link")
    assert "federation: amq.fanout -> london:amq.topic" in leveret("queues")
    leveret("federation", "ungroup", "europe")
    assert leveret.json("federation") == []
    leveret("federation", "delete", "up")
    assert "no federation-upstream 'up'" in leveret.refusal("federation", "delete", "up")

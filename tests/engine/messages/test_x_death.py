"""What a dead letter is told of its past, and where it is sent."""

from leveret.broker.engine.queues.delivery import REJECT
from leveret.protocol.content.tables import Timestamp
from support.amqp_wire import Field
from support.rig import TO_DEAD, dead_letters_to


def history(received):
    return [(each["queue"], each["reason"], each["count"]) for each in received.headers["x-death"]]


def test_a_letter_says_where_when_and_why_it_died_and_loses_its_expiration(rig):
    rig.declare("work", TO_DEAD)
    rig.bind("amq.direct", "work", "job")
    rig.publish("job", [1], "amq.direct", expiration="5000", headers={"CC": ["copy"], "own": 1})
    rig.wait(5000)
    rig.wait(60_000)
    letter = rig.fetch("dead")
    death = {"reason": "expired", "queue": "work", "exchange": "amq.direct"}
    entry = {"count": 1, "time": Timestamp(5), "routing-keys": ["job", "copy"]}
    assert (letter.exchange, letter.key) == ("", "dead")
    assert letter.headers == {
        "own": 1,
        "x-death": [death | entry | {"original-expiration": "5000"}],
        **{f"x-{end}-death-{name}": death[name] for end in ("first", "last") for name in death},
    }


def test_without_a_key_of_the_queues_own_it_keeps_all_its_keys(rig):
    rig.declare("work", {"x-dead-letter-exchange": "amq.direct", "x-max-length": 0})
    names = ["for work", "for copy", "for blind"]
    for name in names:
        rig.declare(name)
        rig.bind("amq.direct", name, name.removeprefix("for "))
    rig.publish("work", [1], headers={"CC": ["copy"], "BCC": ["blind"]})
    letters = [rig.fetch(name) for name in names]
    assert [(each.key, "BCC" in each.headers) for each in letters] == [("work", False)] * 3


def test_a_message_that_circles_by_itself_is_dropped(rig):
    rig.declare("a", dead_letters_to("b") | {"x-message-ttl": 10})
    rig.declare("b", dead_letters_to("a") | {"x-message-ttl": 10})
    rig.publish("a", [1])
    rig.wait(10)
    assert rig.numbers("b") == [1]
    rig.wait(10)
    assert rig.numbers("a") == rig.numbers("b") == []


def test_a_circle_with_a_rejection_in_it_goes_on_and_is_counted(rig):
    rig.declare("work", dead_letters_to("wait"))
    rig.declare("wait", dead_letters_to("work") | {"x-message-ttl": 10})
    rig.publish("work", [1])
    for _ in range(3):
        rig.resolve(rig.get("work"), REJECT)
        rig.wait(10)
    job = rig.fetch("work")
    assert history(job) == [("wait", "expired", 3), ("work", "rejected", 3)]
    assert [job.headers[f"x-{end}-death-queue"] for end in ("first", "last")] == ["work", "wait"]


def test_a_republished_x_death_counts_on_and_is_no_cycle(rig):
    rig.declare("work", TO_DEAD | {"x-max-length": 0})
    rig.publish("work", [1])
    died_in_work = rig.fetch("dead").headers
    died_in_work["x-death"][0]["time"] = Field("T", 0)
    # RabbitMQ 3 would take the way from `delay` to `work` for a second lap, and drop the message.
    rig.declare("delay", dead_letters_to("work") | {"x-message-ttl": 0})
    rig.publish("delay", [1], headers=died_in_work)
    letter = rig.fetch("dead")
    assert history(letter) == [("work", "maxlen", 2), ("delay", "expired", 1)]
    last = letter.headers["x-last-death-queue"], letter.headers["x-last-death-reason"]
    assert last == ("work", "maxlen")

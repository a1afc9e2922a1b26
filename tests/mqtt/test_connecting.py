import pytest

from leveret.broker.auth.users import Permissions
from leveret.broker.engine.operations import admin
from support.mqtt import Codec, MqttClient, packet
from support.sockless import SocklessBroker

NOT_AUTHORIZED = 0x87
WILL = {"topic": "gone", "payload": "bye"}


def limit_topics(broker, write=".*", read=".*"):
    admin.set_topic_permissions(broker.node, "guest", "/", "amq.topic", write=write, read=read)
    broker.settle()


@pytest.mark.parametrize(("version", "name"), [(3, "MQTT 3-1"), (4, "MQTT 3-1-1"), (5, "MQTT 5-0")])
def test_each_version_connects(dial, version, name):
    client = dial(version).connect("me")
    assert client.socket.connection.describe().protocol == name
    assert client.socket.connection.client_name() == "me"


def test_another_version_is_told_so_in_the_oldest_way(dial):
    client = dial(4)
    client.socket.write(Codec(6).connect())
    assert client.take("CONNACK").code == 1


@pytest.mark.parametrize(("version", "code"), [(4, 4), (5, 0x86)])
@pytest.mark.parametrize("login", [None, ("guest", "wrong"), ("guest", ""), ("", "guest")])
def test_nobody_logs_in_without_good_credentials(dial, version, code, login):
    assert dial(version).try_connect(login=login) == code


def test_a_default_user_stands_in_only_for_a_missing_login(dial):
    options = {"default_user": "guest", "default_pass": "guest"}
    assert dial(**options).try_connect(login=None) == 0
    assert dial(**options).try_connect(login=("guest", "wrong")) == 0x86


def test_the_virtual_host_comes_from_the_name_or_the_port(broker, dial):
    broker.node.add_vhost("a:b")
    broker.node.users["guest"].permissions["a:b"] = broker.node.users["guest"].permissions["/"]
    assert (
        dial().connect(login=("a:b:guest", "guest")).socket.connection.session.vhost.name == "a:b"
    )
    assert dial().try_connect(login=("missing:guest", "guest")) == NOT_AUTHORIZED
    broker.node.global_parameters.put("mqtt_port_to_vhost_mapping", {"1884": "a:b"})
    client = dial()
    client.socket.connection.peer = client.socket.connection.peer._replace(name="h:1 -> h:1884")
    assert client.connect().socket.connection.session.vhost.name == "a:b"


def test_a_certificate_logs_in_and_chooses_the_virtual_host(broker, dial):
    broker.node.global_parameters.put("mqtt_default_vhosts", {"guest": "missing"})
    client = dial(cert_login=True)
    client.socket.connection.peer = client.socket.connection.peer._replace(certificate_name="guest")
    assert client.try_connect(login=None) == NOT_AUTHORIZED
    assert client.connack.properties["reason"] == b"vhost missing not found"


def test_a_client_with_no_id_is_given_one(dial):
    ids = {dial().connect().connack.properties["assigned_client_id"] for _ in range(2)}
    assert len(ids) == 2
    assert dial(4).try_connect("", clean=True) == 0
    assert dial(4).try_connect("", clean=False) == 2


@pytest.mark.parametrize("client_id", ["x" * 234, "a\nb", "$share/g/t"])
def test_an_id_that_cannot_name_a_queue_is_refused(dial, client_id):
    assert dial().try_connect(client_id) == 0x85
    assert dial().connect("x" * 233).subscribe("t") == [0]


def test_enhanced_authentication_is_refused(dial):
    assert dial().try_connect(authentication_method="SCRAM-SHA-1") == 0x8C


def test_the_connack_tells_the_limits(broker, dial):
    broker.node.mqtt.most_expiry_s = 60
    limits = {"max_keep_alive": 30, "max_packet_size": 1000}
    client = dial(**limits).connect("me", session_expiry=3600, keep_alive=90)
    assert client.connack.properties == {
        "session_expiry": 60,
        "server_keep_alive": 30,
        "maximum_packet_size": 1000,
        "receive_maximum": 4096,
        "topic_alias_maximum": 16,
    }
    client.send("t", bytes(1000))
    assert client.farewell() == 0x95


def test_a_silent_client_is_dropped_after_one_and_a_half_keep_alives(broker, dial, client):
    client.subscribe("gone")
    quiet = dial().connect(keep_alive=10, will=WILL)
    broker.wait(14_000, step_ms=250)
    quiet.socket.write(packet("PINGREQ"))
    broker.wait(14_750, step_ms=250)
    assert quiet.kinds() == ["PINGRESP"]
    broker.wait(1500, step_ms=250)
    assert quiet.farewell() == 0x8D
    assert client.payloads() == [b"bye"]


def test_all_that_a_client_sends_at_once_before_closing_takes_effect(dial, client):
    client.subscribe("#")
    hasty, codec = dial(), Codec()
    opening = codec.connect("hasty", session_expiry=9, will=WILL) + packet("PINGREQ")
    hasty.socket.write(opening + codec.publish("t", b"last") + codec.disconnect())
    assert hasty.kinds() == ["CONNACK", "PINGRESP"]
    assert client.payloads() == [b"last"]


def test_connection_limits_apply():
    broker = SocklessBroker(max_connections=1)
    MqttClient(broker).connect()
    assert MqttClient(broker).try_connect() == NOT_AUTHORIZED


def test_a_refused_client_does_not_disturb_the_one_that_has_its_id(broker, dial, client):
    limit_topics(broker, write="^mine")
    assert dial().try_connect("client", will=WILL) == NOT_AUTHORIZED
    assert client.publish("mine", qos=1) == 0x10


def test_topic_permissions_go_by_the_routing_key_and_the_client_id(broker, dial):
    pattern = r"^devices\.{client_id}\."
    limit_topics(broker, write=pattern, read=pattern)
    client = dial().connect("v1.2")
    assert client.subscribe("devices/v1.2/#", "devices/other/#", "#") == [0, 0x87, 0x87]
    assert client.publish("devices/v1.2/x", qos=1) == 0
    assert client.publish("devices/other/x", qos=2) == NOT_AUTHORIZED
    assert client.topics() == ["devices/v1.2/x"]
    assert dial().connect("*").subscribe("devices/+/x") == [NOT_AUTHORIZED]
    assert dial(4).connect("old").subscribe("#") == [0x80]
    client.send("devices/other/x")
    assert client.farewell() == NOT_AUTHORIZED


def test_a_publisher_needs_no_right_to_a_queue(broker, dial):
    rights = {"configure": "", "write": "^amq.topic$", "read": ""}
    broker.node.users["guest"].permissions["/"] = Permissions(rights)
    client = dial().resume("sensor")
    assert client.publish("t", qos=2) == 0x10
    assert client.subscribe("t") == [NOT_AUTHORIZED]


def test_a_lost_right_ends_the_connection_and_bars_the_session(broker, dial, sender):
    client = dial().resume("me")
    client.subscribe("secret.txt", qos=1)
    limit_topics(broker, read=r"^secret\.txt$")
    assert client.read() == []
    limit_topics(broker, read="^public")
    assert client.farewell() == NOT_AUTHORIZED
    sender.publish("secret.txt", b"kept", qos=1)
    assert dial().try_connect("me", clean=False) == NOT_AUTHORIZED
    limit_topics(broker)
    assert dial().resume("me").payloads() == [b"kept"]


def test_an_alarm_blocks_publishes_but_not_pings_or_acknowledgements(broker, client, sender):
    client.subscribe("t", qos=1)
    sender.publish("t", qos=1)
    broker.raise_alarm()
    client.send("u", qos=1)
    client.answer("PUBACK", client.take("PUBLISH").packet_id)
    client.socket.write(packet("PINGREQ"))
    assert client.kinds() == ["PINGRESP"]
    assert broker.node.vhosts["/"].queues["mqtt-subscription-clientqos1"].unacked == 0
    broker.clear_alarm()
    assert client.kinds() == ["PUBACK"]


def test_all_memory_is_given_back(broker, dial):
    def counts():
        memory = broker.node.memory
        names = ["definition", "client", "input", "delivery", "held", "output", "retained"]
        return {name: getattr(memory, f"{name}_bytes") for name in names}

    before = counts()
    client = dial().resume("me", will=WILL)
    client.subscribe("a/+", "$share/g/a/b", qos=2)
    client.subscribe("a/#", qos=1)
    client.send("a/b", b"x", qos=2, retain=True)
    client.send("a/b", retain=True)
    client.socket.write(Codec().publish("t", bytes(10**6))[:-1])
    client.vanish()
    dial().connect("me").disconnect()
    assert counts() == before
    assert not broker.node.vhosts["/"].queues


def test_a_client_can_answer_what_came_before_its_disconnect_without_a_reset(client):
    client.send("t", qos=2)
    client.send("t/#")
    assert client.farewell() == 0x90
    client.answer("PUBREL", 1)
    assert not client.socket.is_gone


def test_a_client_that_could_not_take_its_connack_is_refused(dial):
    assert dial().try_connect(maximum_packet_size=30) == 0x95


@pytest.mark.parametrize(("version", "answers"), [(3, ["PUBCOMP"]), (4, [])])
def test_only_version_3_1_marks_a_second_pubrel_as_a_duplicate(dial, version, answers):
    client = dial(version).connect("old", clean=False)
    client.socket.write(b"\x6a\x02\0\1")
    assert client.kinds() == answers

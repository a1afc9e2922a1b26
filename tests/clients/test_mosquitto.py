"""Debian's mosquitto_pub and mosquitto_sub."""

import subprocess

import pytest

pytestmark = [pytest.mark.clients, pytest.mark.parametrize("version", ["31", "311", "5"])]


@pytest.fixture
def mosquitto(mqtt_address, version):
    def run(program, words, stdin=None):
        host, port = mqtt_address
        login = f"-h {host} -p {port} -V {version} -u guest -P guest"
        command = f"mosquitto_{program} {login} {words}".split()
        return subprocess.check_output(command, input=stdin, text=True, timeout=30)

    return run


@pytest.mark.parametrize("qos", [1, 2])
def test_a_kept_session_gets_all_that_came_while_it_was_away(mosquitto, qos):
    subscription, lines = f"-c -i reader -q {qos} -t a/#", "".join(f"{n}\n" for n in range(500))
    mosquitto("sub", subscription + " -E")
    mosquitto("pub", f"-q {qos} -t a/b -l", lines)
    assert mosquitto("sub", subscription + " -C 500") == lines


def test_retained_messages_are_found_by_wildcards_and_cleared(mosquitto):
    for words in ("-t a/1 -m old", "-t a/1 -n", "-t b/2 -m other", "-t a/3.5 -m new"):
        mosquitto("pub", f"-q 1 -r {words}")
    assert mosquitto("sub", "-v -C 1 -t a/+") == "a/3.5 new\n"

"""Spring's STOMP broker relay, which passes its WebSocket clients on to the broker."""

import subprocess
from pathlib import Path

import aiohttp
import pytest

from support.amqp_client import eventually
from support.ports import free_ports
from support.stomp import frame, take_frames

pytestmark = [pytest.mark.java, pytest.mark.timeout(600)]  # Maven's first run downloads Spring.

PROJECT = Path(__file__).with_name("relay")
START_TIMEOUT = 120


@pytest.fixture
def relay(stomp_address, tmp_path):
    """Its WebSocket's URL, and a wait until it has reached the broker so many times."""
    subprocess.run(["mvn", "--batch-mode", "--quiet", "package"], cwd=PROJECT, check=True)
    port, log = free_ports(1), tmp_path / "log"
    options = (
        f"-Dstomp.port={stomp_address[1]}",
        f"-Dserver.port={port}",
        "-Dserver.address=127.0.0.1",
    )
    command = ["java", "-XX:TieredStopAtLevel=1", *options, "-jar", PROJECT / "target/relay.jar"]

    def has_reached(times):
        return log.read_text().count("available: true") >= times and "Started" in log.read_text()

    def wait(times):
        eventually(lambda: has_reached(times), "the relay", START_TIMEOUT)

    with log.open("w") as output, subprocess.Popen(command, stdout=output) as process:
        yield f"ws://127.0.0.1:{port}/chat", wait
        process.kill()


async def chat(url):
    async with aiohttp.ClientSession() as http, http.ws_connect(url) as web:

        async def ask(*parts, **headers):
            await web.send_str(frame(*parts, **headers).decode())
            [answer] = take_frames(bytearray((await web.receive_str()).encode()))
            return answer

        assert (await ask("CONNECT", accept_version="1.2")).command == "CONNECTED"
        for place in ("/topic/room", "/user/queue/private"):
            assert (
                await ask("SUBSCRIBE", destination=place, id=place, receipt=1)
            ).command == "RECEIPT"
        answers = [await ask("SEND", b"hi", destination=f"/app/{to}") for to in ("say", "whisper")]
        return [(each.headers["destination"], each.body) for each in answers]


@pytest.mark.asyncio
async def test_topics_and_user_queues_work_before_and_after_a_restart(amqp_broker, relay):
    url, wait = relay
    for times in (1, 2):
        wait(times)
        assert await chat(url) == [("/topic/room", b"all: hi"), ("/user/queue/private", b"you: hi")]
        amqp_broker.restart()

"""The library MQTT.js in a page that talks to the broker, and the page of MQTT sessions."""

from pathlib import Path

import pytest
from playwright.sync_api import expect

from support.mqtt import Codec, SocketClient

pytestmark = pytest.mark.browser

LIBRARY = Path.home() / ".cache/mqttjs-5/node_modules/mqtt/dist/mqtt.min.js"
ROUND_TRIP = """async ([url, protocolVersion]) => {
  const login = { username: "guest", password: "guest" };
  const client = await mqtt.connectAsync(url, { protocolVersion, ...login }, false);
  const seen = [];
  const all = new Promise((resolve) =>
    client.on("message", (topic, body, { qos }) => {
      if (seen.push([topic, qos, body.toString()]) === 3) resolve();
    }),
  );
  await client.subscribeAsync("page/+", { qos: 2 });
  for (const qos of [0, 1, 2])
    await client.publishAsync("page/é", "é".repeat(1000 ** qos), { qos });
  await all;
  await client.endAsync();
  return seen;
}"""


@pytest.mark.parametrize("version", [4, 5])
def test_each_quality_of_service_comes_back(page_with, make_daemon, version):
    daemon = make_daemon("--web-mqtt-port", "0").start()
    url = f"ws://127.0.0.1:{daemon.port_of('Web MQTT')}/ws"
    seen = page_with(LIBRARY).evaluate(ROUND_TRIP, [url, version])
    assert seen == [["page/é", qos, "é" * 1000**qos] for qos in range(3)]


def test_an_offline_session_shows_what_waits_and_is_ended(make_ui):
    ui, codec, name = make_ui("--mqtt-port", "0").log_in(), Codec(), "<b>till/3"
    ui.tolerate("404")  # A poll may cross the ending.
    with SocketClient(("127.0.0.1", ui.daemon.port_of("MQTT"))) as client:
        client.ask(codec.connect(name, clean=False, session_expiry=3600))
        client.ask(codec.subscribe(["t"], options=1))
        client.ask(codec.publish("t", b"12345", qos=1))
        ui.open("mqtt-sessions")
        expect(ui.row(name)).to_contain_text("connected")
    expect(ui.row(name)).to_contain_text("offline")
    expect(ui.row(name)).to_contain_text("5 B")
    ui.click("End")
    expect(ui.page.get_by_role("dialog")).to_contain_text("1 message")
    ui.submit("End")
    expect(ui.page.get_by_text("No sessions yet")).to_be_visible()

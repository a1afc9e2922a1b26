"""The library stomp.js, in a page that talks to the broker over WebSocket."""

from pathlib import Path

import pytest

pytestmark = pytest.mark.browser

LIBRARY = Path.home() / ".cache/stompjs-7/node_modules/@stomp/stompjs/bundles/stomp.umd.js"
ROUND_TRIP = """(brokerURL) => new Promise((resolve, reject) => {
  const connectHeaders = { login: "guest", passcode: "guest" };
  const client = new StompJs.Client({ brokerURL, connectHeaders });
  const seen = [];
  client.onStompError = (error) => reject(new Error(error.body));
  client.onDisconnect = () => resolve(seen);
  client.onConnect = () => {
    client.subscribe("/queue/page", (message) => {
      const isText = "note" in message.headers;
      seen.push(isText ? [message.headers.note, message.body] : [...message.binaryBody]);
      message.ack();
      if (seen.length === 3) client.deactivate();
    }, { ack: "client-individual" });
    client.publish({ destination: "/queue/page", body: "héllo", headers: { note: "a:b" } });
    client.publish({ destination: "/queue/page", binaryBody: new Uint8Array([0, 255]) });
    client.publish({ destination: "/queue/page", body: "é".repeat(1e6), headers: { note: "" } });
  };
  client.activate();
})"""


def test_text_bytes_and_a_long_body_come_back(page_with, make_daemon):
    daemon = make_daemon("--web-stomp-port", "0").start()
    url = f"ws://127.0.0.1:{daemon.port_of('Web STOMP')}/ws"
    seen = page_with(LIBRARY).evaluate(ROUND_TRIP, url)
    assert seen == [["a:b", "héllo"], [0, 255], ["", "é" * 1_000_000]]
    assert daemon.connect().channel().count("page") == 0

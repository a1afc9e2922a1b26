"""Jobs: a durable queue over STOMP, with receipts and acknowledgements."""

import os
from queue import Queue

import stomp

HOST, PORT = os.environ.get("STOMP_ADDRESS", "localhost:61613").split(":")


class Inbox(stomp.ConnectionListener):
    def __init__(self):
        self.receipts, self.messages = Queue(), Queue()

    def on_receipt(self, frame):
        self.receipts.put(frame.headers["receipt-id"])

    def on_message(self, frame):
        self.messages.put(frame)


inbox = Inbox()
connection = stomp.Connection12([(HOST, int(PORT))], vhost="/")
connection.set_listener("inbox", inbox)
connection.connect("guest", "guest", wait=True)

for job in ("resize", "upload"):
    connection.send("/queue/jobs", job, persistent="true", receipt=job)
    print("on disk:", inbox.receipts.get())

connection.subscribe("/queue/jobs", "jobs", ack="client-individual", headers={"prefetch-count": 1})
for _ in range(2):
    message = inbox.messages.get()
    print("done:", message.body)
    connection.ack(message.headers["ack"])

connection.disconnect(receipt="goodbye")
inbox.receipts.get()

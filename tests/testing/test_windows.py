"""The embedded broker, without what Windows lacks. `make test-windows` runs it under Wine."""

import subprocess
import sys

from support.windows import not_on_windows

PROGRAM = """
import asyncio, os, signal, ssl, sys, urllib.request
import aiohttp.web, pika, psutil, pytest

for module in ("fcntl", "grp", "pwd", "resource", "termios", "uvloop"):
    sys.modules[module] = None
for module, names in {
    os: "fdatasync fork geteuid getuid O_DIRECTORY pread pwritev statvfs sysconf uname",
    signal: "SIGHUP pthread_sigmask",
}.items():
    for name in set(names.split()) & set(dir(module)):
        delattr(module, name)
sys.platform = "win32"

import leveret.broker.testing.plugin
from leveret.broker import Broker
from leveret.broker.server.setting_types import SettingsError

with Broker(management=True) as broker:
    with pika.BlockingConnection(pika.URLParameters(broker.url)) as connection:
        channel = connection.channel()
        channel.queue_declare("q", durable=True)
        channel.basic_publish("", "q", b"kept", pika.BasicProperties(delivery_mode=2))
    broker.restart()
    print(broker.messages("q")[0].body.decode())
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    print(opener.open(broker.management_url).status)
with pytest.raises(SettingsError, match="data_dir needs Linux or macOS"):
    Broker(data_dir="data").start()
"""


@not_on_windows
def test_it_uses_nothing_that_windows_lacks(tmp_path):
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", PROGRAM]
    ran = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert (ran.stdout.split(), ran.stderr, ran.returncode) == (["kept", "200"], "", 0)

"""The process of one shard. A node's front runs this module, and nobody else does."""

import ctypes
import logging
import pickle
import signal
import sys

import uvloop

from leveret.broker.cli import logs
from leveret.broker.cli.serve import prepare_process, run_process
from leveret.broker.server.setting_types import SettingsError
from leveret.broker.shards.messages import REFUSED_SETTINGS, Start
from leveret.broker.shards.worker import run_shard
from leveret.protocol.content.strings import printable
from leveret.storage.errors import StorageError

log = logging.getLogger("leveret.server")

_PR_SET_PDEATHSIG = 1


def main() -> int:
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGHUP])
    if sys.platform == "linux":  # It also stops when its link ends, but not if it is stuck.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    try:
        start: Start = pickle.load(sys.stdin.buffer)
    except EOFError:  # The front has gone already.
        return 0

    def name_shard(record: logging.LogRecord) -> bool:
        record.msg = f"shard {start.number}: {record.msg}"
        return True

    logging.basicConfig(format=logs.TEXT)
    logging.getLogger().handlers[0].addFilter(name_shard)
    prepare_process(start.settings)
    try:
        uvloop.run(run_process(start.settings, lambda _, *rest: run_shard(start, *rest)))
    except (SettingsError, StorageError) as error:
        log.error("%s", printable(str(error)))
        return REFUSED_SETTINGS if isinstance(error, SettingsError) else 1
    return 0


if __name__ == "__main__":
    sys.exit(main())

"""What follows from a bug, which is any exception that the code did not raise on purpose.

One that unwinds through the engine or the store may leave an operation half done, and half of its
records in the journal. Even in a read, it shows that the state is not what the code takes it to be.
So however it was reached, it stops the broker before more is written. So does any bug that cuts a
turn short. Any other ends only the connection or request that met it.
"""

from traceback import walk_tb
from typing import Final

_STATEFUL: Final = ("leveret.broker.engine.", "leveret.storage.")


def is_fatal(bug: Exception) -> bool:
    modules = [frame.f_globals.get("__name__", "") for frame, _ in walk_tb(bug.__traceback__)]
    return any(name.startswith(_STATEFUL) for name in modules)

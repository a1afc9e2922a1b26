"""The stored record of operators' jobs, so that one that a restart cuts short is seen to be.

A record is saved in the log after the work that it counts, so it never claims too much.
"""

from typing import Final, final

from leveret.broker.engine.core.catalog import JOB, Catalog, Entry, make_key
from leveret.broker.engine.operations.moves import RUNNING

INTERRUPTED: Final = "interrupted"
ENDED_KEPT: Final = 100

_CUT_SHORT: Final = (
    "the broker restarted or failed over before this job was seen to end; "
    "no message is lost, and those that it had not reached are where they were"
)


@final
class JobLog:
    def __init__(self, catalog: Catalog) -> None:
        """Make it at the start, when no job runs."""
        self._catalog = catalog
        stored = sorted(catalog.read(JOB), key=lambda record: record["started_at"])
        self.records: dict[str, Entry] = {record["id"]: record for record in stored}
        """By id, oldest first. Each is a job as the API describes it."""
        for record in stored:
            if record["state"] == RUNNING:
                record.update({"state": INTERRUPTED, "error": _CUT_SHORT, "waiting": None})

    def save(self, record: Entry) -> list[str]:
        """Returns the ids of the old jobs that are forgotten to make room."""
        self.records[record["id"]] = record
        self._catalog.save(make_key(JOB, record["id"]), record)
        ended = [job_id for job_id, each in self.records.items() if each["state"] != RUNNING]
        dropped = ended[:-ENDED_KEPT]
        for job_id in dropped:
            del self.records[job_id]
            self._catalog.forget(make_key(JOB, job_id))
        return dropped

"""Backups of a long queue: how fast they go, and what they cost the clients meanwhile."""

import json
import os
import statistics
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

from benchmarks.bench import peak_resident_mb
from benchmarks.figures import MB, Figure

MESSAGES = int(os.environ.get("BACKUP_MESSAGES", "1000000"))
BACKLOG = "-Q backlog -s 1024 -d -c 5000 -m fill"
LOAD = f"-Q live -s 1024 -d -c 1000 -a 1000 -n {MESSAGES // 10}"
STALL_MS = 50


def backups(bench):
    with bench.leveret() as daemon, ThreadPoolExecutor(1) as pool:
        full, later, restored = (daemon.home / name for name in ("full", "later", "restored"))

        def leveret(*words):
            """Returns the command's report, and how long it took."""
            started_s, env = time.perf_counter(), {"LEVERET_DATA_DIR": daemon.data_dir}
            output = subprocess.check_output([bench.program, *words, "--json"], env=env)
            return json.loads(output), time.perf_counter() - started_s

        def rate():
            return bench.load.run(daemon.port, LOAD)["per_second"]

        bench.load.run(daemon.start().port, f"{BACKLOG} -n {MESSAGES}")
        with bench.chores.running(daemon.port, "probe") as probe:
            report, seconds = leveret("backup", "--local", full)
        size_mb = report["bytes"] / MB
        details = {"MB": size_mb, "s": seconds, "peak resident MB": peak_resident_mb(daemon)}
        yield Figure("full backup", size_mb / seconds, "MB/s", details=details)
        yield Figure("longest AMQP wait meanwhile", probe.report["max_ms"], "ms", at_most=STALL_MS)

        bench.load.run(daemon.port, f"{BACKLOG} -n {MESSAGES // 100}")
        report, seconds = leveret("backup", "--local", later, "--since", full)
        percent = 100 * report["bytes"] / MB / size_mb
        yield Figure("incremental, after 1% more", percent, "%", at_most=2, details={"s": seconds})

        report, seconds = leveret("data", "restore", full, later, "--data-dir", restored)
        assert report["messages"] == MESSAGES + MESSAGES // 100
        yield Figure("restore", size_mb / seconds, "MB/s", details={"s": seconds})

        alone = statistics.median(rate() for _ in range(bench.rounds))
        backing_up, rates = pool.submit(leveret, "backup", "--local", full), []
        while not backing_up.done():
            rates.append(rate())
        report, seconds = backing_up.result()
        during = statistics.median(rates[:-1] or rates)  # The last outlasts the backup.
        details = {"alone/s": alone, "during/s": during, "MB/s": report["bytes"] / MB / seconds}
        yield Figure("persistent rate during a backup", during / alone, "x", details=details)


CASES = {"backups": backups}

"""Building and running the C clients in native/. Each lists its options at its top."""

import json
import subprocess
from contextlib import contextmanager
from pathlib import Path

import click

SOURCES = Path(__file__).with_name("native")


class Client:
    def __init__(self, name, folder):
        self._program = folder / name
        source = SOURCES / f"{name}.c"
        subprocess.run(["cc", "-O2", "-o", self._program, source, "-lssl", "-lcrypto"], check=True)

    def run(self, port, options):
        """Run to the end, and return what it reported."""
        with self.running(port, options) as run:
            return run.report

    @contextmanager
    def running(self, port, options, farewell=""):
        """Keep it going during the block, which starts at its first report.

        After the block it is sent `farewell`, and `report` becomes its last one.
        """
        command = [self._program, "-P", str(port), *options.split()]
        pipe = subprocess.PIPE
        with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, text=True) as run:
            if first := run.stdout.readline():
                run.report = json.loads(first)
                yield run
            last, complaint = run.communicate(farewell)
            if run.returncode:
                raise click.ClickException(f"{self._program.name} {options}: {complaint.strip()}")
            run.report = json.loads(last or first)

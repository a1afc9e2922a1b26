"""The command: `python -m benchmarks`, run in tests/."""

import json
import os
import platform
import resource
import subprocess
import sys
from contextlib import ExitStack
from dataclasses import asdict
from importlib import import_module
from pathlib import Path

import click

from benchmarks.bench import OUTPUT, Bench
from benchmarks.figures import HEADING
from support.daemon import LEVERET

SECTIONS = (
    "rates",
    "tls",
    "kernel",
    "latency",
    "amqp10",
    "mqtt",
    "stomp",
    "instructions",
    "growth",
    "footprint",
    "perftest",
    "backlog",
    "patterns",
    "history",
    "limits",
    "stress",
    "management",
    "searching",
    "backup",
    "cluster",
    "shards",
)
"""Modules of this package. Each has CASES: by name, functions from a `Bench` to `Figure`s."""
PROGRAM = click.Path(exists=True, dir_okay=False, resolve_path=True, path_type=Path)


@click.command(context_settings={"show_default": True})
@click.argument("sections", nargs=-1, type=click.Choice(SECTIONS))
@click.option("--only", metavar="CASE,...", help="Run only these cases.")
@click.option("--seconds", default=1.0, help="The length of one timed run.")
@click.option("--rounds", default=3, type=click.IntRange(1), help="Runs to take the median of.")
@click.option("--leveret", "program", default=LEVERET, type=PROGRAM, help="The build to measure.")
@click.option(
    "--interpreted", "interpreted_program", type=PROGRAM, help="An uncompiled build, for its rates."
)
def main(sections, only, **options):
    """Measure Leveret, write build/bench/SECTION.json, and exit with 1 if a target is missed."""
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    missed = []
    for section, cases in _choose(sections or SECTIONS, only).items():
        click.echo(f"\n{section}{HEADING[len(section) :]}")
        figures = []
        with ExitStack() as cleanup:
            bench = Bench(cleanup=cleanup, **options)
            for case in cases:
                for figure in case(bench):
                    click.echo(figure.row())
                    figures.append(figure)
            _save(section, bench, figures)
        missed += [figure.name for figure in figures if figure.is_missed]
    click.echo("\nMissed: " + "; ".join(missed) if missed else "\nEvery target was met.")
    sys.exit(bool(missed))


def _choose(sections, only):
    known = {section: import_module(f"benchmarks.{section}").CASES for section in sections}
    names = [name for cases in known.values() for name in cases]
    wanted = only.split(",") if only else names
    if unknown := set(wanted) - set(names):
        raise click.UsageError(f"no case {unknown.pop()!r}; there are {', '.join(names)}")
    return {
        section: chosen
        for section, cases in known.items()
        if (chosen := [case for name, case in cases.items() if name in wanted])
    }


def _save(section, bench, figures):
    results = {
        "leveret": subprocess.check_output([bench.program, "--version"], text=True).strip(),
        "rabbitmq": bench.rabbitmq_version,
        "machine": f"{os.cpu_count()} cores, {platform.system()} {platform.machine()}",
        "seconds": bench.seconds,
        "rounds": bench.rounds,
        "figures": [asdict(figure) | {"missed": figure.is_missed} for figure in figures],
    }
    OUTPUT.mkdir(parents=True, exist_ok=True)
    (OUTPUT / f"{section}.json").write_text(json.dumps(results, indent=2) + "\n")


main()

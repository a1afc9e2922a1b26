"""docs/getting-started.md, followed as it is written, with a daemon on free ports as its broker."""

import os
import re
import subprocess
from collections import defaultdict
from doctest import ELLIPSIS, OutputChecker
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from support.daemon import LEVERET

ROOT = Path(__file__).parents[2]
PAGE = ROOT / "docs" / "getting-started.md"
TERMINAL_COLOURS = re.compile(r"\x1b\[\d*m")  # Debian's Maven prints them even into a pipe.


def code_blocks_by_heading():
    blocks, heading = defaultdict(list), None
    tokens = MarkdownIt().parse(PAGE.read_text())
    for index, token in enumerate(tokens):
        if token.type == "heading_open":
            heading = tokens[index + 1].content
        elif token.type == "fence":
            blocks[heading].append(token)
    return dict(blocks)


@pytest.fixture
def daemon(make_daemon):
    return make_daemon(management=True).start()


@pytest.fixture
def follow(daemon, tmp_path):
    """Saves a section's programs, runs its commands, and checks what they print."""
    (tmp_path / "leveret").symlink_to(ROOT)
    folder = tmp_path / "hello"
    folder.mkdir()
    env = os.environ | {
        "PATH": f"{LEVERET.parent}{os.pathsep}{os.environ['PATH']}",
        "AMQP_URL": daemon.url,
        "LEVERET_URL": daemon.management_url,
    }

    def run(session):
        for command, expected in re.findall(r"(?m)^\$ (.*)\n((?:(?!\$ ).*\n)*)", session):
            output = subprocess.check_output(command, shell=True, cwd=folder, env=env, text=True)
            output = TERMINAL_COLOURS.sub("", output)
            assert OutputChecker().check_output(expected, output, ELLIPSIS), output

    def follow_section(heading):
        *programs, session = code_blocks_by_heading()[heading]
        for program in programs:
            name = program.content.split()[1]  # Its first line is a comment that names it.
            (folder / name).write_text(program.content)
        assert session.content.startswith("$ ")
        run(session.content)

    return follow_section


@pytest.mark.parametrize("stop", ["stop", "kill"])
def test_the_first_message_survives_a_restart(follow, daemon, stop):
    follow("Publish a message")
    follow("See it in the web UI")
    getattr(daemon, stop)()
    daemon.start()
    follow("Survive a restart")
    assert daemon.connect().channel().count("orders") == 0


@pytest.mark.java
@pytest.mark.timeout(600)  # Maven's first run downloads its plugins.
def test_the_java_program_receives_its_message(follow, daemon):
    follow("Use Java")
    assert daemon.connect().channel().count("orders") == 0


def test_the_first_test_passes(follow):
    follow("Write a test")

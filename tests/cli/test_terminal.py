"""What only happens at a terminal: prompts, progress and Ctrl-C."""

import os
import pty
import signal
import subprocess
from contextlib import contextmanager

import pytest

from support.daemon import LEVERET


class Terminal:
    def __init__(self, descriptor, process):
        self.process = process
        self.screen = b""
        self._descriptor = descriptor

    def expect(self, text):
        while text.encode() not in self.screen:
            self.screen += os.read(self._descriptor, 4096)

    def answer(self, prompt, line):
        self.expect(prompt)
        os.write(self._descriptor, line.encode() + b"\n")


@contextmanager
def terminal(*words):
    ours, theirs = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    process = subprocess.Popen([LEVERET, *words], start_new_session=True, **streams)
    with process:
        os.close(theirs)
        try:
            yield Terminal(ours, process)
        finally:
            process.kill()
            os.close(ours)


def test_a_password_is_asked_for_and_not_echoed(leveret):
    leveret("users", "add", "app", "--tag", "management", stdin=b"secret")
    with terminal("queues", "--user", "app") as session:
        session.answer("Password of 'app'", "secret")
        session.expect("No queues.")
        assert b"secret" not in session.screen


@pytest.mark.parametrize(("answer", "left"), [("n", 1), ("y", 0)])
def test_deleting_asks_first(leveret, answer, left):
    leveret("queues", "add", "q")
    with terminal("queues", "delete", "q") as session:
        session.answer("Really delete queue 'q'", answer)
        assert bool(session.process.wait()) == bool(left)
    assert len(leveret.json("queues")) == left


def test_progress_names_an_alarm_and_an_interrupt_cancels(leveret, daemon):
    leveret("queues", "add", "a")
    leveret("queues", "add", "b")
    leveret("publish", "a", "body")
    daemon.options += ["--disk-free-limit", "1000000GiB"]
    daemon.restart()
    with terminal("move", "a", "b") as session:
        session.expect("Moving: 0%, 0 of 1; waiting, as the broker is low on disk")
        session.process.send_signal(signal.SIGINT)
        session.expect("the move was cancelled")
        assert session.process.wait() == 1
    assert [job["state"] for job in leveret.json("jobs")] == ["cancelled"]
    assert leveret.json("browse", "a")["total"] == 1


def test_messages_that_come_during_the_question_are_not_destroyed(leveret):
    leveret("queues", "add", "q")
    leveret("publish", "q", "first")
    with terminal("queues", "purge", "q") as session:
        session.expect("which destroys 1 message?")
        leveret("publish", "q", "second")
        session.answer("[y/N]", "y")
        session.expect("would now destroy 2 messages")
        assert session.process.wait() == 1
    assert leveret.json("browse", "q")["total"] == 2


@pytest.mark.parametrize(("answer", "moved"), [("n", 0), ("y", 1)])
def test_a_warning_is_followed_by_a_question(leveret, answer, moved):
    leveret("queues", "add", "a")
    leveret("queues", "add", "b", "--arg", "x-message-ttl=600000")
    leveret("publish", "a", "body")
    with terminal("move", "a", "b") as session:
        session.expect("Warning: Queue 'b' discards each message")
        session.answer("Really move", answer)
        session.process.wait()
    assert leveret.json("browse", "b")["total"] == moved

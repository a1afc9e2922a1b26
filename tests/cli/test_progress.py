"""The progress of long work, as a log gets it. test_terminal.py has a terminal's."""

import pytest

from leveret.broker.cli import progress


@pytest.mark.parametrize(
    ("shown", "line"),
    [
        ((1500, 6000), "Moving: 25%, 1,500 of 6,000"),
        ((7, 0), "Moving: 7"),
        ((7, 5), "Moving: 7"),
        ((0, 1, "waiting"), "Moving: 0%, 0 of 1; waiting"),
    ],
)
def test_a_log_gets_a_line_every_five_seconds(monkeypatch, capsys, shown, line):
    clock = iter([0, 4, 5, 5, 9])
    monkeypatch.setattr(progress, "monotonic", lambda: next(clock))
    with progress.showing_progress("Moving") as moving:
        for _ in range(3):
            moving.show(*shown)
    assert capsys.readouterr() == ("", f"{line}\n")

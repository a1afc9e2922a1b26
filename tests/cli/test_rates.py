"""`leveret rates`, and the age in the list of queues."""

import pytest

from leveret.broker.cli.output import age
from leveret.broker.cli.rates import rows_of


def test_a_rate_is_that_of_the_step_before_and_a_gap_has_none():
    def figures(names, values):
        samples = [{"timestamp": at * 1000, "sample": value} for at, value in values.items()]
        return {f"{name}_details": {"samples": samples} for name in names}

    depths = figures(["messages_ready", "messages_unacknowledged"], {25: 9, 20: 3, 5: 2, 0: 1})
    counts = figures(["publish", "deliver_get", "ack"], {20: 90, 5: 10, 0: 0})
    rows = [(row["time"], row["ready"], row["in/s"]) for row in rows_of(depths, counts, 5)]
    assert rows == [(0, 1, None), (5000, 2, 2.0), (20_000, 3, None), (25_000, 9, None)]


@pytest.mark.parametrize("subject", [(), ("q",), ("--vhost", "/")])
def test_the_last_row_is_of_now(leveret, subject):
    leveret("queues", "add", "q")
    leveret("publish", "q", "hello")
    assert leveret.json("rates", *subject, "--span", "24h")[-1]["ready"] == 1
    assert leveret("rates", *subject).split()[:4] == ["TIME", "READY", "UNACKED", "IN/S"]


def test_queues_show_the_age_of_their_oldest_message(embedded, leveret):
    leveret("queues", "add", "q")
    leveret("publish", "q", "hello")
    embedded.advance(3 * 3600 + 300)
    heading, row = map(str.split, leveret("queues").splitlines())
    assert row[heading.index("OLDEST")] == "3h05m"
    assert list(map(age, [None, 999, 61_000, 90_000_000])) == [None, "0s", "1m01s", "1d01h"]

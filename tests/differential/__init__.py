"""Random AMQP sessions, played on Leveret and on RabbitMQ, whose answers must be the same.

`scripts` makes a list of steps from a seed, and a `Player` plays it on one broker. `compare` keeps
two players in step, and shrinks a script on which they differ. `deliberate` lists the differences
that are meant, each under its row in docs/compatibility.md.
"""

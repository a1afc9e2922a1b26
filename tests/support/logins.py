"""Finding out whether a broker, Leveret or RabbitMQ, lets a user do something."""

from contextlib import closing

from support.amqp_client import ClosedError, Connection


class _Visit(Connection):
    close = Connection.drop


def logs_in(port, user, password):
    return outcome(port, user, password) == "ok"


def outcome(port, user, password, vhost="/", action=lambda channel: None):
    """Either "ok", or the step at which it was refused: "login", "vhost" or "action"."""
    with closing(_Visit(f"amqp://127.0.0.1:{port}")) as connection:
        step = "login"
        try:
            connection.greet()
            connection.login(response=f"\0{user}\0{password}")
            step = "vhost"
            connection.open(vhost)
            channel = connection.channel(confirm=True)
            step = "action"
            action(channel)
        except ClosedError as error:
            error.check((530,) if step == "vhost" else (403,))
            return step
    return "ok"

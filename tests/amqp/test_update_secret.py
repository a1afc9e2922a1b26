"""connection.update-secret, which clients that log in with a token send from time to time."""


def test_an_updated_secret_leaves_the_connection_working(ch):
    ch.connection.control.call("connection.update-secret", new_secret="new", reason="rotation")
    assert ch.put(ch.queue(), "m", user_id="guest") == [True]

import pytest


@pytest.mark.parametrize(
    ("options", "env", "toml"),
    [
        (["--default-pass", "my", "hunter2"], {}, ""),
        (["--default-pas=hunter2"], {}, ""),
        ([], {"LEVERET_DEFAULT_PASSWORD": "hunter2"}, ""),
        ([], {}, "default_pass = hunter2"),
        ([], {}, "default_pass = ['hunter2']"),
        ([], {}, "default_password = 'hunter2'"),
    ],
)
def test_a_mistyped_setting_does_not_show_the_password(make_daemon, options, env, toml):
    daemon = make_daemon("--config", "leveret.toml", *options, env=env)
    (daemon.home / "leveret.toml").write_text(toml)
    assert daemon.run() != 0
    assert "hunter2" not in daemon.log


def test_logins_do_not_show_the_password(make_daemon):
    options = ["--default-pass", "hunter2", "--log-level", "debug", "--bind", "LocalHost"]
    daemon = make_daemon(*options).start()
    daemon.connect(password="hunter2")
    for response in ("\0guest\0hunter22", "guest hunter2"):
        connection = daemon.dial()
        connection.greet()
        with connection.fails(403, 502):
            connection.login(response=response)
    assert "hunter2" not in daemon.log


def test_an_empty_default_password_is_refused(make_daemon):
    daemon = make_daemon("--default-pass", "")
    assert daemon.run() != 0
    assert "default_pass must not be empty" in daemon.log

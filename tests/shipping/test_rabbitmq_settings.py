"""rabbitmq.conf and RABBITMQ_* variables, as a source of settings."""

import re
import subprocess
from pathlib import Path

import pytest

from leveret.broker.cli.configuration import gather
from leveret.broker.server.machine import available_memory_bytes
from leveret.broker.server.plugins import BUILT_IN_PLUGINS
from leveret.broker.server.setting_types import SettingsError
from support.management import Management

TLS = "listeners.ssl.default = 5671\nssl_options.certfile = /c.pem\n"
TRUSTING = TLS + "ssl_options.cacertfile = /ca.pem\nssl_options.verify = verify_peer\n"
HTTPS = "management.ssl.port = 443\nmanagement.ssl.certfile = /m.pem\n"
SCRAPED = "prometheus.ssl.certfile = /m.pem\n"
CORS = "management.cors.allow_origins.a = http://a\n"
RELATIVE = "vm_memory_high_watermark.relative = 0.5\n"
OVERRIDE = "total_memory_available_override_value = 1GB\n"


@pytest.mark.parametrize(
    "text",
    [
        "num_acceptors.ssl = 10",
        "cluster_formation.discovery_retry_limit = 10",
        "ssl_options.versions.1 = tlsv1.3\nssl_options.versions.2 = tlsv1.2",
        "ssl_options.honor_cipher_order = true\nssl_options.hibernate_after = 6000",
        "ssl_options.client_renegotiation = false\nssl_options.dhfile = /dh.pem",
        "management.ssl.idle_timeout = 1\nmanagement.listener.server.compress = true",
        "cluster_formation.peer_discovery_backend = classic_config",
    ],
)
def test_ordinary_lines_that_harm_nobody_do_not_stop_the_start(read, text):
    assert read(TLS + text, RABBITMQ_NODE_IP_ADDRESS="0.0.0.0") == read(TLS)


def test_nothing_of_rabbitmqs_is_read_unless_asked_for(tmp_path):
    (tmp_path / "stray.conf").write_text("heartbeat = 5")
    stray = {"RABBITMQ_DEFAULT_PASS": "x", "RABBITMQ_CONFIG_FILE": str(tmp_path / "stray.conf")}
    assert gather({}, stray, None) == gather({}, {}, None)


@pytest.mark.parametrize(
    ("text", "name", "value"),
    [
        ("", "bind", "*"),
        ("listeners.tcp.local = 127.0.0.1:1\nlisteners.tcp.v6 = ::1:1", "bind", "127.0.0.1,::1"),
        ("listeners.tcp.1 = :::5673", "port", 5673),
        ("\ufeff# note\r\n\r\n  heartbeat\t=30  # seconds\r\n", "heartbeat", 30),
        ("default_pass = 'a#b = c' # quoted", "default_pass", "a#b = c"),
        ("default_user = app-$(STAGE)", "default_user", "app-test"),
        ("loopback_users.guest = false", "default_pass", "guest"),
        ("loopback_users = none\ndefault_pass = mine", "default_pass", "mine"),
        ("loopback_users.guest = FALSE", "default_pass", "guest"),
        ("loopback_users.guest = true", "default_pass", None),
        ("loopback_users.a\\.b = true\nloopback_users.c = false", "loopback_users", "a.b"),
        ("loopback_users.admin = true", "default_pass", None),
        ("anonymous_login_user = kiosk", "anonymous_user", "kiosk"),
        ("auth_mechanisms.1 = ANONYMOUS", "anonymous_user", "guest"),
        ("default_user_tags.a = true\ndefault_user_tags.b = false", "default_tags", "a"),
        ("default_queue_type = rabbit_quorum_queue", "default_queue_type", "quorum"),
        ("ssl_cert_login_from = subject_alternative_name", "tls_login_from", "san_dns"),
        ("management.tcp.ip = 127.0.0.1", "management_bind", "127.0.0.1"),
        ("management.listener.port = 80\nmanagement.listener.ssl = false", "management_port", 80),
        ("management.login_session_timeout = 60", "management_session_timeout", 60),
        (CORS + "management.cors.allow_origins.b = *", "management_origins", "http://a,*"),
        (CORS + "management.cors.allow_origins = none", "management_origins", ""),
        ("management.cors.max_age = 60", "management_preflight_age", 60),
        (
            "management.hsts.policy = max-age=9\nmanagement.csp.policy = img-src 'none'",
            "management_headers",
            "Strict-Transport-Security: max-age=9\nContent-Security-Policy: img-src 'none'",
        ),
        ("prometheus.tcp.ip = ::1", "metrics_bind", "::1"),
        (TLS + "listeners.tcp.1 = 127.0.0.1:5672", "plain_bind", "127.0.0.1"),
        (TLS + "listeners.tcp.1 = 127.0.0.1:5672", "bind", "*"),
        (TLS + "ssl_options.versions.1 = tlsv1.3", "tls_versions", "1.3"),
        (
            TLS + "ssl_options.versions.1 = tlsv1.2\nssl_options.versions.2 = tlsv1",
            "tls_versions",
            "1.2",
        ),
        (TLS + "ssl_options.ciphers.10 = B\nssl_options.ciphers.9 = A", "tls_ciphers", "A,B"),
        (HTTPS, "management_plain", False),
        (HTTPS + "management.tcp.port = 80", "management_plain", True),
        (HTTPS + "management.tcp.ip = 127.0.0.1", "management_tls_bind", "*"),
        (HTTPS + "management.ssl.cacertfile = /ca.pem", "management_tls_verify", False),
        (HTTPS + SCRAPED, "metrics_tls_port", 15691),
        (SCRAPED, "management_plain", True),
        (
            "management.listener.ssl = true\nmanagement.listener.ssl_opts.certfile = /m.pem",
            "management_tls_port",
            15672,
        ),
        ("management.load_definitions = /d.json", "definitions", Path("/d.json")),
        ("disk_free_limit.absolute = 2GB", "disk_free_limit", 2 * 10**9),
        ("vm_memory_high_watermark.relative = 0.5", "memory_limit", available_memory_bytes() // 2),
        ("management.tcp.port = 8080\nmanagement.tcp.ip = 0.0.0.0", "management_port", 8080),
        ("", "metrics_port", 15692),
        ("channel_max = 0", "channel_max", 65535),
        (TLS + "listeners.tcp = none\nssl_options.depth = 1", "plain", False),
        (TLS + "listeners.tcp = none", "management_plain", True),
        (TLS + "ssl_options.cacertfile = /ca.pem", "tls_verify", False),
        (TLS + "ssl_options.cacertfile = /a\nssl_options.verify = verify_peer", "tls_verify", True),
        (TRUSTING, "auth_mechanisms", "PLAIN,AMQPLAIN,ANONYMOUS"),
        (TRUSTING + "auth_mechanisms.1 = EXTERNAL", "auth_mechanisms", "EXTERNAL"),
        ("auth_mechanisms.1 = PLAIN", "auth_mechanisms", "PLAIN"),
        (OVERRIDE, "memory_limit", 4 * 10**8),
        (RELATIVE + OVERRIDE, "memory_limit", 5 * 10**8),
        ("vm_memory_high_watermark.absolute = 1GiB\n" + RELATIVE, "memory_limit", 2**30),
        ("max_connections = 9", "max_connections", 9),
        ("max_channels_per_connection = 9", "channel_max", 9),
        ("log.console.formatter = json", "log_format", "json"),
        ("log.console.level = debug\nlog.default.level = error", "log_level", "debug"),
        ("prometheus.tcp.listener = none", "metrics_port", None),
    ],
)
def test_keys(read, text, name, value):
    assert getattr(read(text, STAGE="test"), name) == value


def test_each_source_beats_the_one_before(read, tmp_path):
    main = "listeners.tcp.default = 1"
    assert read(main).port == 1
    (tmp_path / "conf.d").mkdir()
    (tmp_path / "conf.d/20-port.conf").write_text("listeners.tcp.default = 2")
    assert read(main).port == 2
    assert read(main, RABBITMQ_NODE_PORT="3").port == 3
    assert read(main, RABBITMQ_NODE_PORT="3", LEVERET_PORT="4").port == 4


@pytest.mark.parametrize("name", ["custom", "custom.conf"])
def test_a_variable_names_another_file(read, tmp_path, name):
    (tmp_path / "custom.conf").write_text("heartbeat = 7")
    assert read("heartbeat = 1", RABBITMQ_CONFIG_FILE=str(tmp_path / name)).heartbeat == 7


def test_what_is_ignored_is_named_without_its_value(read, caplog):
    read("log.console = true\nproduct.name = secret", RABBITMQ_ERLANG_COOKIE="secret")
    key, variable = caplog.messages
    assert "product.name in" in key
    assert "RABBITMQ_ERLANG_COOKIE" in variable
    assert "secret" not in caplog.text


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("auth_backends.1 = kerberos", "auth_backends.1 in .*conf:1"),
        ("auth_mechanisms.1 = EXTERNAL", "EXTERNAL alone needs tls_ca"),
        ("auth_mechanisms.1 = GSSAPI", "auth_mechanisms.1 in .*Expected PLAIN"),
        ("auth_mechanisms.1 = ANONYMOUS\nanonymous_login_user = none", "needs anonymous_user"),
        ("load_definitions = /a\nmanagement.load_definitions = /b", "name different files"),
        (TRUSTING + "auth_mechanisms.1 = EXTERNAL\nssl_options.depth = 0", "depth .*with EXTERNAL"),
        ("cluster_formation.peer_discovery_backend = k8s", "would run alone; set etcd"),
        ("cluster_formation.classic_config.nodes.1 = rabbit@a", "would run alone; set etcd"),
        ("proxy_protocol = true", "proxy_from"),
        ("raft.data_dir = /fast", "one folder"),
        ("default_limits.vhosts.1.max_exchanges = 5", "max_exchanges in"),
        ("default_policies.operator.a.expires = soon", "expires in .*Expected a duration"),
        ("default_policies.operator.a.max_length_bytes = 1TB", "Expected a size"),
        ("quorum_queue.property_equivalence.relaxed_checks_on_redeclaration = true", "relaxed"),
        ("prevent_startup_if_node_was_reset = true", "prevent_startup"),
        ("cluster_queue_limit = 10", "cluster_queue_limit"),
        ("message_interceptors.incoming.set_header_timestamp.overwrite = true", "interceptors"),
        ("management.path_prefix = /{mq}", "path_prefix must be a plain path"),
        ("management.path_prefix = /a/../b", "path_prefix must be a plain path"),
        ("management.cors.allow_origins.1 = ops.example/ui", "likes of https://ops.example"),
        ("management.hsts.policy = max-age=é", "ASCII"),
        ("management.restrictions.operator_policy_changes.disabled = true", "restrictions"),
        ("stream.listeners.tcp.1 = 5552", "stream"),
        ("hearbeat = 5", "hearbeat in"),
        ("listeners.tcp = 5673", "Expected none"),
        ("loopback_users.admin = yes", "loopback_users.admin in .*Expected true or false"),
        ("management.ssl.port = 15671", "needs management.ssl.certfile"),
        (HTTPS + "prometheus.ssl.certfile = /other.pem", "make them the same"),
        (TLS + "ssl_options.crl_check = true", "crl_check"),
        (TLS + "ssl_options.versions.1 = tlsv1.1", "versions.1 in .* without tlsv1.2"),
        (TLS + "ssl_options.verify = yes", "verify_peer or verify_none"),
        ("listeners.ssl.default = 5671", "needs ssl_options.certfile"),
        ("listeners.tcp.1 = 1\nlisteners.tcp.2 = 2", "second port"),
        ("default_pass = encrypted:abc", "is encrypted"),
        ("default_pass = $(UNSET)", "'UNSET', which is not set"),
        ("\ndefault_pass hunter2", "conf:2 is not of the form key = value$"),
        ("heartbeat = soon", "invalid value for heartbeat in"),
    ],
)
def test_refusals(read, text, cause):
    with pytest.raises(SettingsError, match=cause):
        read(text)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("RABBITMQ_QUORUM_DIR", "/fast"),
        ("RABBITMQ_STREAM_DIR", "/fast"),
        ("RABBITMQ_NODE_IP_ADDRESS", "127.0.0.1"),
        ("RABBITMQ_VM_MEMORY_HIGH_WATERMARK", "0.2"),
        ("RABBITMQ_MANAGEMENT_SSL_CERTFILE", "/c.pem"),
        ("RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS", "+S 2:2 -rabbit auth_backends [kerberos]"),
        ("RABBITMQ_SERVER_START_ARGS", "-rabbitmq_stream advertised_host localhost"),
        ("RABBITMQ_SERVER_ERL_ARGS", '-mnesia dir "/data"'),
        ("RABBITMQ_ENABLED_PLUGINS", "rabbitmq_management,rabbitmq_stream"),
    ],
)
def test_variables_that_are_refused(read, name, value):
    with pytest.raises(SettingsError, match=f"does not support .*{name}"):
        read(**{name: value})


def test_tuning_and_an_applications_variables_are_passed_over(read, caplog):
    tuning = "tcp_listen_options.backlog = 4096\ncluster_partition_handling = autoheal\n"
    already_so = "anonymous_login_user = none\nproxy_protocol = false\nvhost_max = infinity"
    variables = {"RABBITMQ_HOST": "mq", "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": "+S 2:2 +sbwt none"}
    assert read(tuning + already_so, **variables) == read()
    assert len(caplog.messages) == 4


def test_leverets_own_bind_is_not_widened(read):
    settings = read(HTTPS + "management.tcp.ip = 0.0.0.0", LEVERET_BIND="127.0.0.1")
    assert (settings.management_bind, settings.management_tls_bind) == (None, None)


def test_a_key_is_moot_once_leverets_own_setting_is_given(read):
    cluster = {"LEVERET_ETCD": "http://etcd:2379", "LEVERET_CLUSTER_SECRET": "shared"}
    assert read("cluster_formation.peer_discovery_backend = k8s", **cluster).etcd
    assert read("proxy_protocol = true", LEVERET_PROXY_FROM="10.0.0.1").proxy_from


def test_the_shell_file_of_variables_is_read(read, tmp_path):
    file = tmp_path / "rabbitmq-env.conf"
    file.write_text("# Ours\nNODE_PORT=5 # AMQP\nexport RABBITMQ_MNESIA_BASE='/a b'\n")
    assert (read().port, read().data_dir) == (5, Path("/a b/leveret"))
    assert read(RABBITMQ_NODE_PORT="6").port == 6
    file.write_text("MNESIA_BASE=$HOME/data")
    with pytest.raises(SettingsError, match=r"env\.conf:1 is not of the form NAME=value"):
        read()


def test_the_list_of_plugins_is_read(read, tmp_path):
    file = tmp_path / "enabled_plugins"
    file.write_text("% rabbitmq_stream\n[rabbitmq_shovel_management,\n rabbitmq_prometheus].")
    assert (read().management, read().metrics_port) == (True, 15692)
    file.write_text("[rabbitmq_management_agent,rabbitmq_peer_discovery_k8s].")
    assert (read().management, read().metrics_port) == (False, None)
    assert read().event_exchange is None
    file.write_text("[rabbitmq_event_exchange,rabbitmq_random_exchange].")
    assert (read().event_exchange, read("default_vhost = v").event_exchange) == ("/", "v")
    assert read("event_exchange.vhost = audit").event_exchange == "audit"
    file.write_text("[rabbitmq_management,rabbitmq_message_timestamp].")
    with pytest.raises(SettingsError, match="plugin rabbitmq_message_timestamp in"):
        read()


def test_the_images_command_knows_the_same_plugins():
    command = Path(__file__).parents[2] / "docker/bin/rabbitmq-plugins"
    assert tuple(subprocess.check_output([command, "list"], text=True).split()) == BUILT_IN_PLUGINS


@pytest.fixture
def broker(make_daemon):
    """Reads rabbitmq.conf in its home, and has the default data folder."""
    env = {"LEVERET_RABBITMQ_DIR": ".", "LEVERET_BIND": "127.0.0.1", "LEVERET_METRICS_PORT": 0}
    return make_daemon("--port", 0, bare=True, management=True, env=env)


@pytest.mark.parametrize("variable", ["RABBITMQ_MNESIA_BASE", "RABBITMQ_MNESIA_DIR"])
def test_data_goes_where_rabbitmqs_would_and_none_is_left_behind(broker, tmp_path, variable):
    channel = broker.start().connect().channel(confirm=True)
    channel.put(channel.queue(name="q", durable=True), "kept", delivery_mode=2)
    assert broker.stop() == 0
    (old,) = (path.parent for path in broker.home.rglob("checkpoint"))
    broker.env[variable] = tmp_path
    assert broker.run() == 1
    assert f"there is data in {old}; move" in broker.log
    old.rename(tmp_path / "leveret")
    assert broker.start().connect().channel().drain("q") == ["kept"]
    assert not old.exists()


def test_keys_that_shape_the_running_broker(broker):
    (broker.home / "rabbitmq.conf").write_text(
        "default_queue_type = quorum\ncluster_name = east\nauth_mechanisms.1 = PLAIN\n"
        "prometheus.return_per_object_metrics = true"
    )
    broker.start().connect().channel().queue(name="q", durable=True)
    api = Management(broker.management_port)
    api.put("vhosts/new")
    assert api.get("queues/%2F/q")["type"] == "quorum"
    assert api.get("vhosts/new")["default_queue_type"] == "quorum"
    queue = {"vhost": "imported", "name": "q", "arguments": {"x-queue-type": "quorum"}}
    twice = {"vhosts": [{"name": "imported"}], "queues": [queue | {"arguments": {}}, queue]}
    assert api.post("definitions-preview", twice)["skipped"] == []
    assert api.get("cluster-name") == {"name": "east"}
    assert 'queue="q"' in Management(broker.metrics_port).get("/metrics")
    connection = broker.dial()
    connection.greet()
    with connection.fails(503):
        connection.login("AMQPLAIN")


def test_unchanged_definitions_do_not_undo_what_was_done_since(broker):
    file = broker.home / "definitions.json"
    users = '{"name": "ops", "password": "ops", "tags": "administrator"}, {"name": "leaver"}'
    file.write_text(f'{{"users": [{users}]}}')
    (broker.home / "rabbitmq.conf").write_text(
        f"load_definitions = {file}\ndefinitions.skip_if_unchanged = true"
    )
    api = Management(broker.start().management_port, "ops:ops")
    api.delete("users/leaver")
    broker.restart()
    assert [user["name"] for user in api.get("users")] == ["ops"]
    file.write_text('{"users": [{"name": "joiner"}]}')
    broker.restart()
    assert [user["name"] for user in api.get("users")] == ["joiner", "ops"]


def test_keys_that_say_who_logs_in(broker):
    (broker.home / "rabbitmq.conf").write_text(
        "default_user = kiosk\ndefault_pass = secret\ndefault_permissions.configure = ^mine\n"
        "default_user_tags.monitoring = true\nloopback_users.kiosk = true\n"
        "anonymous_login_user = kiosk\nanonymous_login_pass = secret\n"
    )
    connection = broker.start().dial()
    assert "ANONYMOUS" in connection.greet().mechanisms.split()
    connection.login("ANONYMOUS", "")
    api = Management(broker.management_port, "kiosk:secret")
    assert api.get("whoami")["tags"] == ["monitoring"]
    assert api.request("PUT", "queues/%2F/mine", {}).status == 201
    assert api.request("PUT", "queues/%2F/other", {}).status == 401
    assert api.request("GET", "whoami", headers={"X-Forwarded-For": "192.0.2.1"}).status == 401

    broker.env["LEVERET_ANONYMOUS_PASS"] = "wrong"
    connection = broker.restart().dial()
    connection.greet()
    with connection.fails(403):
        connection.login("ANONYMOUS", "")


def test_nobody_logs_in_anonymously_unless_that_is_asked_for(broker):
    connection = broker.start().dial()
    assert "ANONYMOUS" not in connection.greet().mechanisms.split()
    with connection.fails(503):
        connection.login("ANONYMOUS", "")


def test_each_port_listens_where_its_keys_say(broker):
    del broker.env["LEVERET_BIND"]
    (broker.home / "rabbitmq.conf").write_text(
        "listeners.tcp.1 = 127.0.0.1:5672\n"
        "management.tcp.ip = 127.0.0.2\nprometheus.tcp.ip = 127.0.0.3"
    )
    assert re.findall(r"started (\w+) listener on (\S+):", broker.start().log) == [
        ("TCP", "127.0.0.1"),
        ("management", "127.0.0.2"),
        ("metrics", "127.0.0.3"),
    ]


def test_passwords_are_hashed_as_the_key_says(broker):
    sha512 = "rabbit_password_hashing_sha512"
    (broker.home / "rabbitmq.conf").write_text(f"password_hashing_module = {sha512}")
    api = Management(broker.start().management_port)
    hashed = api.get("auth/hash_password/hashed")["ok"]
    api.add_user("put", "management")
    api.post(
        "definitions",
        {"users": [{"name": "hashed", "password_hash": hashed, "tags": "management"}]},
    )
    assert {user["hashing_algorithm"] for user in api.get("users")} == {sha512}
    for name in ("put", "hashed"):
        assert api.as_user(f"{name}:{name}").get("whoami")["name"] == name

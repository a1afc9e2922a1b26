"""Settings in Erlang's terms: advanced.config, rabbitmq.config and the server's arguments."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from leveret.broker.cli.rabbitmq import terms
from leveret.broker.server.setting_types import SettingsError

OLDER_FILE = """%% -*- mode: erlang -*-
[
 {rabbit, [
   {loopback_users, [<<"ops">>]},  % Not "guest".
   {default_user, <<"zoë"/utf8>>}, {default_pass, <<"100%\\"">>},
   {default_permissions, [<<"^a">>, <<".*">>, <<>>]},
   {default_user_tags, [administrator, 'monitoring']},
   {tcp_listeners, [{"127.0.0.1", 5673}]},
   {ssl_listeners, [5674]},
   {ssl_options, [{certfile, "/c.pem"}, {versions, ['tlsv1.3']}, {verify, verify_none}]},
   {auth_mechanisms, ['PLAIN']},
   {tcp_listen_options, [binary, {backlog, 1_024}, {linger, {true, 0}}]},
   {cluster_nodes, {[], disc}},
   {vm_memory_high_watermark, {absolute, "1GiB"}},
   {disk_free_limit, {mem_relative, 0.5}},
   {log, [{console, [{level, warning}, {formatter, {rabbit_logger_text_fmt, #{a => b}}}]}]}
 ]},
 {kernel, [{net_ticktime, 120}]},
 {rabbitmq_management, [
   {load_definitions, '/d.json'},
   {ssl_config, [{port, 443}, {ssl_opts, [{certfile, "/m.pem"}]}, {cowboy_opts, []}]}
 ]},
 {rabbitmq_prometheus, [{tcp_config, []}]}
].
"""
THE_SAME_IN_KEYS = """
loopback_users.ops = true
default_user = zoë
default_pass = 100%"
default_permissions.configure = ^a
default_permissions.read = ''
default_user_tags.administrator = true
default_user_tags.monitoring = true
listeners.tcp.1 = 127.0.0.1:5673
listeners.ssl.1 = 5674
ssl_options.certfile = /c.pem
ssl_options.versions.1 = tlsv1.3
ssl_options.verify = verify_none
auth_mechanisms.1 = PLAIN
vm_memory_high_watermark.absolute = 1GiB
disk_free_limit.relative = 0.5
log.console.level = warning
load_definitions = /d.json
management.ssl.port = 443
management.ssl.certfile = /m.pem
prometheus.tcp.listener = none
"""


@pytest.mark.parametrize("name", ["rabbitmq.config", "advanced.config", "rabbitmq.conf"])
def test_a_file_of_terms_means_what_the_keys_do(read, tmp_path, name):
    expected = read(THE_SAME_IN_KEYS)
    (tmp_path / name).write_text(OLDER_FILE, "utf-8", newline="\r\n")
    assert read(OLDER_FILE if name == "rabbitmq.conf" else "") == expected


def test_a_term_replaces_all_that_weaker_sources_say_of_its_setting(read, tmp_path):
    keys = "listeners.tcp.a = 1\nvm_memory_high_watermark.absolute = 2GB\nconsumer_timeout = 5\n"
    keys += "total_memory_available_override_value = 1GB"
    (tmp_path / "advanced.config").write_text(
        "[{rabbit, [{tcp_listeners, [2]}, {vm_memory_high_watermark, 0.5},"
        " {consumer_timeout, undefined}]}]."
    )
    found = read(keys)
    assert (found.port, found.memory_limit, found.consumer_timeout) == (2, 5 * 10**8, 0)
    assert read(keys, RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS="-rabbit tcp_listeners [3]").port == 3


@pytest.mark.parametrize(
    ("arguments", "keys"),
    [
        (
            '-rabbitmq_management load_definitions "/a b/d-1.json"',
            "load_definitions = /a b/d-1.json",
        ),
        ("-rabbitmq_management load_definitions '/d.json'", "load_definitions = /d.json"),
        ('+S 2:2\n-rabbit load_definitions "/d.json" +sbwt none', "load_definitions = /d.json"),
        ('-rabbitmq_management path_prefix "/mq"', "management.path_prefix = /mq"),
        ("-rabbit loopback_users []", "loopback_users = none"),
        ("-rabbit consumer_timeout false", "consumer_timeout = 0"),
        ("-rabbit log [{console,[{level,warning}]}]", "log.console.level = warning"),
        (
            "-rabbit log_levels [{connection,error}] disk_free_limit 2048 -rabbit heartbeat 7 +A 4",
            "disk_free_limit.absolute = 2048\nheartbeat = 7",
        ),
    ],
)
def test_arguments_mean_what_the_keys_do(read, arguments, keys):
    assert read(RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS=arguments) == read(keys) != read()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[{rabbit, [{auth_backends, []}]}].", "support auth_backends in .*advanced.config"),
        ("[{rabbit, [{cluster_nodes, {['a@a', 'b@b'], disc}}]}].", "would run alone"),
        ('[{mnesia, [{dir, "/data"}]}].', "support mnesia.dir"),
        ('[{rabbit, [{default_pass, {encrypted, <<"x">>}}]}].', "support default_pass"),
        ('[{rabbit, [\n{default_pass, "hunter2"}\n{heartbeat, 5}]}].', ":3 .*expected ',' or ']'$"),
        ("[{rabbit, [{heartbeat, 5},]}].", ":1 is not valid Erlang: expected a number"),
        ("[{rabbit, []}]\n", ":2 is not valid Erlang: expected '.'$"),
        ("[].\n[].", ":2 .*expected the end of the file"),
        ("[{rabbit, [heartbeat]}].", "rabbit in .* must be a list of names, each with a value"),
        ("[" * 10_000, "less nesting"),
    ],
    ids=lambda value: value[:40],
)
def test_refusals(read, tmp_path, text, cause):
    (tmp_path / "advanced.config").write_text(text)
    with pytest.raises(SettingsError, match=cause):
        read()


@pytest.mark.parametrize("text", ["", "%% nothing yet\n", "[ ].\n", "[{rabbit, []}]."])
def test_a_file_may_say_nothing(read, tmp_path, text):
    expected = read("heartbeat = 7")
    (tmp_path / "advanced.config").write_text(text)
    assert read("heartbeat = 7") == expected


def test_a_path_among_the_arguments_needs_its_quotes(read):
    arguments = "-rabbitmq_management load_definitions /d.json"
    with pytest.raises(SettingsError, match=r"^-rabbitmq_management in .* a quoted string"):
        read(RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS=arguments)


NAMES = st.sampled_from(
    ["loopback_users", "default_permissions", "tcp_listeners", "disk_free_limit", "cluster_nodes"]
)
VALUES = st.recursive(
    NAMES | st.sampled_from(["1", '"a"', "<<>>", "mem_relative", "ssl_opts"]),
    lambda inner: st.builds(
        lambda form, items: form % ",".join(items),
        st.sampled_from(["[%s]", "{%s}"]),
        st.lists(inner, max_size=3),
    ),
    max_leaves=8,
)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(NAMES, VALUES)
def test_a_value_of_any_shape_becomes_keys_to_judge(name, value):
    entries = {}
    terms.add_file(entries, f"[{{rabbit, [{{{name}, {value}}}]}}].", "file")
    assert entries
    assert all(isinstance(entry.value, str) for entry in entries.values())

"""Every secret setting can come from a file."""

import os
import re

import pytest

from leveret.broker.cli.configuration import gather, setting_options
from leveret.broker.server.setting_types import SettingsError
from leveret.broker.server.settings import FIELDS, SECRET_FILES, make_settings
from support.embedded import Embedded


@pytest.fixture
def file(tmp_path):
    (tmp_path / "secret").write_text("from the file\n")
    return tmp_path / "secret"


def test_whatever_is_named_like_a_secret_has_a_twin():
    named = {name for name in FIELDS if re.search(r"_(pass|password|secret)$", name)}
    assert {"default_pass", "etcd_key_password"} <= named <= SECRET_FILES.keys()
    assert set(SECRET_FILES.values()) <= {option.name for option in setting_options()}


@pytest.mark.parametrize("name", SECRET_FILES)
def test_a_twin_is_read_and_excludes_its_setting(file, name):
    file.write_text("")
    with pytest.raises(SettingsError, match=f"^{name}_file: .* is empty"):
        make_settings({f"{name}_file": file})
    value = "{}" if name == "oauth_resource_servers" else "[]"
    with pytest.raises(SettingsError, match=f"^{name} and {name}_file exclude each other"):
        make_settings({name: value, f"{name}_file": file})


@pytest.mark.parametrize(
    "content",
    [b" p\xc3\xa9 ", b" p\xc3\xa9 \n", b" p\xc3\xa9 \r\n\r\n", b"\xef\xbb\xbf p\xc3\xa9 "],
)
def test_only_what_an_editor_adds_is_dropped(file, content):
    file.write_bytes(content)
    assert make_settings({"default_pass_file": file}).default_pass == " pé "


@pytest.mark.parametrize(
    ("content", "problem"),
    [(None, "No such file"), (b"\n", "is empty"), ("hunter2".encode("utf-16"), "as UTF-8")],
)
def test_a_bad_file_is_named(file, content, problem):
    file.unlink() if content is None else file.write_bytes(content)
    with pytest.raises(SettingsError, match=f"^default_pass_file: .*secret.*{problem}"):
        make_settings({"default_pass_file": file})


def test_a_stronger_source_wins_in_either_form(file, tmp_path):
    toml = tmp_path / "leveret.toml"
    toml.write_text("default_pass_file = 'secret'")
    by_value = {"LEVERET_DEFAULT_PASS": "from the variable"}
    assert gather({}, {}, toml).default_pass == "from the file"
    assert gather({}, by_value, toml).default_pass == "from the variable"
    assert gather({"default_pass_file": str(file)}, by_value, toml).default_pass == "from the file"
    by_file = {"LEVERET_DEFAULT_PASS_FILE": str(file)}
    assert gather({}, by_file, None).default_pass == "from the file"
    assert gather({"default_pass": "flag"}, by_file, None).default_pass == "flag"


def test_a_pipe_is_read_once():
    reading, writing = os.pipe()
    os.write(writing, b"piped")
    os.close(writing)
    with os.fdopen(reading):
        settings = make_settings({"default_pass_file": f"/dev/fd/{reading}"})
    assert (settings.default_pass, settings.secret_files) == ("piped", ())


def test_rabbitmqs_variables_name_files_too(file, tmp_path):
    (tmp_path / "user").write_text("ann\r\n")
    variables = {
        "LEVERET_RABBITMQ_DIR": str(tmp_path),
        "RABBITMQ_DEFAULT_USER_FILE": str(tmp_path / "user"),
        "RABBITMQ_DEFAULT_PASS_FILE": str(file),
    }
    settings = gather({}, variables, None)
    assert (settings.default_user, settings.default_pass) == ("ann", "from the file")
    with pytest.raises(SettingsError, match="RABBITMQ_DEFAULT_PASS_FILE exclude each other"):
        gather({}, variables | {"RABBITMQ_DEFAULT_PASS": "x"}, None)


def test_the_embedded_broker_takes_them(file, tmp_path):
    (tmp_path / "defaults").write_text('[{"users": {"app": {"password": "its own"}}}]')
    with Embedded(default_pass_file=file, vhost_defaults_file=tmp_path / "defaults") as broker:
        assert broker.connect(password="from the file").is_open
        assert broker.connect("app", "its own").is_open

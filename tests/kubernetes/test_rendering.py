"""What helm makes of good values and of bad ones."""

import json
import re
from base64 import b64decode

import pytest
import yaml

from kubernetes.chart import AWKWARD, CLUSTER, ROOT, SINGLE, Release, helm
from leveret.broker.server.settings import FIELDS, SECRET_FILES

pytestmark = pytest.mark.kubernetes

EXAMPLES = re.findall(r"(?s)```yaml\n(.*?)```", (ROOT / "docs/kubernetes.md").read_text())


@pytest.mark.parametrize("values", [SINGLE, CLUSTER], ids=["single", "cluster"])
def test_lint_passes(values):
    result = helm(values, "lint", "--strict")
    assert result.returncode == 0, result.stdout


def test_the_documented_values_render_as_real_settings():
    assert EXAMPLES
    for example in EXAMPLES:
        release = Release(yaml.safe_load(example))
        assert {name.removeprefix("LEVERET_").lower() for name in release.settings} <= set(FIELDS)


def test_one_node_has_nothing_of_a_cluster_and_runs_as_the_images_user():
    release = Release(SINGLE)
    kinds = {each["kind"] for each in release.objects}
    assert kinds == {"ConfigMap", "Secret", "Service", "StatefulSet"}
    assert release.service_ports() == {"amqp": 5672, "management": 15672}
    user = "USER {runAsUser}:{runAsGroup}\n".format(**release.pod["securityContext"])
    assert user in (ROOT / "docker/Dockerfile").read_text()


def test_the_parts_of_a_cluster_find_each_other():
    release = Release(CLUSTER)
    labels = release.stateful_set["template"]["metadata"]["labels"]
    clients = release.find("Service")
    nodes = release.find("Service", release.stateful_set["serviceName"])
    budget = release.find("PodDisruptionBudget")["spec"]
    [[apart]] = release.pod["affinity"]["podAntiAffinity"].values()
    assert clients["spec"]["selector"] == nodes["spec"]["selector"] == labels
    assert release.stateful_set["selector"] == apart["labelSelector"] == {"matchLabels": labels}
    assert budget == {"maxUnavailable": 1, "selector": {"matchLabels": labels}}
    assert (nodes["spec"]["clusterIP"], nodes["spec"]["publishNotReadyAddresses"]) == ("None", True)
    assert release.stateful_set["podManagementPolicy"] == "Parallel"
    assert release.settings["LEVERET_ETCD"] == "http://etcd-0:2379,http://etcd-1:2379"

    monitor = release.find("ServiceMonitor")
    wanted = monitor["spec"]["selector"]["matchLabels"].items()
    assert [s for s in (clients, nodes) if wanted <= s["metadata"]["labels"].items()] == [nodes]
    [endpoint] = monitor["spec"]["endpoints"]
    assert release.service_ports("mq-leveret-nodes")[endpoint["port"]] == 15692
    assert monitor["metadata"]["labels"]["release"] == "prometheus"


def test_every_file_that_a_setting_names_is_in_a_mounted_secret():
    etcd = CLUSTER["etcd"] | {"caSecretName": "123", "certSecretName": "true"}
    more = {"extraMounts": {"no": "ldap"}, "settings": {"ldap_tls_ca": "/etc/leveret/no/ca.crt"}}
    cluster = {"tlsSecretName": "for-nodes", "antiAffinity": "preferred"}
    release = Release(CLUSTER | more | {"etcd": etcd, "cluster": cluster})
    secrets = {
        v["name"]: v["secret"]["secretName"] for v in release.pod["volumes"] if "secret" in v
    }
    mounts = {m["mountPath"]: secrets.get(m["name"]) for m in release.container["volumeMounts"]}
    files = [value for value in release.settings.values() if value.startswith("/etc/")]
    used = {mounts[file.rpartition("/")[0]] for file in files}
    assert used == {"123", "true", "ldap", "ours", "for-clients", "for-nodes"} | {
        "mq-leveret-definitions"
    }


@pytest.mark.parametrize(
    ("settings", "names"),
    [
        ({}, "amqp amqp-tls management management-tls"),
        ({"plain": False}, "amqp-tls management-tls"),
        ({"plain": False, "management_plain": True}, "amqp-tls management management-tls"),
        ({"management": False, "web_stomp_tls_port": 15673}, "amqp amqp-tls web-stomp-tls"),
    ],
)
def test_the_service_has_the_ports_that_are_open(settings, names):
    assert list(Release(CLUSTER | {"settings": settings}).service_ports()) == names.split()


def test_text_stays_text_and_numbers_stay_whole():
    settings = {"cluster_name": AWKWARD, "default_user": "no", "consumer_timeout": 86_400_000}
    notes = {"note": AWKWARD}
    values = {"podAnnotations": notes, "service": {"annotations": notes}, "image": AWKWARD}
    release = Release(SINGLE | values | {"settings": settings})
    for name, value in settings.items():
        assert release.settings[f"LEVERET_{name.upper()}"] == str(value)
    assert release.stateful_set["template"]["metadata"]["annotations"]["note"] == AWKWARD
    assert release.find("Service")["metadata"]["annotations"] == notes
    assert release.container["image"] == AWKWARD
    assert b64decode(release.find("Secret")["data"]["default_pass"]).decode() == AWKWARD


@pytest.mark.parametrize("written", [dict, json.dumps], ids=["as YAML", "as text"])
def test_definitions_arrive_unchanged(written):
    content = CLUSTER["definitions"]["content"]
    release = Release(CLUSTER | {"definitions": {"content": written(content)}})
    data = release.find("Secret", "mq-leveret-definitions")["data"]
    assert json.loads(b64decode(data["definitions.json"]), parse_float=str) == content


REFUSALS = {
    "set image": SINGLE | {"image": ""},
    "no built-in password": {"image": "leveret:test"},
    "/secrets/default_pass": SINGLE | {"secrets": {"default_pass": 1234}},
    "needs both a name and keys": SINGLE | {"existingSecret": {"name": "ours"}},
    "is in both": CLUSTER | {"secrets": {"cluster_secret": "again"}},
    "needs etcd.endpoints": SINGLE | {"replicas": 3},
    "'replica'": SINGLE | {"replica": 3},
    "remove settings.data_dir": SINGLE | {"settings": {"data_dir": "/elsewhere"}},
    "remove settings.advertise": CLUSTER | {"settings": {"advertise": "one-for-all"}},
    "/settings/mqtt_port": SINGLE | {"settings": {"mqtt_port": 0}},
    "needs tls.secretName": SINGLE | {"settings": {"plain": False}},
    "'memory'": SINGLE | {"resources": {"limits": {"memory": None}}},
    "rename extraMounts.tls": SINGLE | {"extraMounts": {"tls": "ours"}},
    "needs cluster_secret": CLUSTER | {"existingSecret": {}},
    "cluster traffic needs TLS": CLUSTER | {"cluster": {}},
    "nothing could be confirmed": CLUSTER | {"replicas": 1},
    "/etcd/endpoints/0": CLUSTER | {"etcd": {"endpoints": ["etcd:2379"]}},
    "default_pass makes no user": CLUSTER | SINGLE,
    "has no users": CLUSTER | {"definitions": {"content": {"vhosts": [{"name": "/"}]}}},
    "not a JSON object": CLUSTER | {"definitions": {"content": "{"}},
    "but not both": CLUSTER | {"definitions": CLUSTER["definitions"] | {"secretName": "ours"}},
}


@pytest.mark.parametrize("message", REFUSALS)
def test_bad_values_are_refused(message):
    result = helm(REFUSALS[message], "template", "mq")
    assert (result.returncode, message in result.stderr) == (1, True), result.stderr


def test_a_name_that_no_service_may_have_is_refused():
    assert "must begin with a letter" in helm(SINGLE, "template", "1.mq").stderr


def test_exactly_the_secret_settings_are_kept_out_of_the_config_map():
    checks = (ROOT / "docker/helm/templates/_checks.tpl").read_text()
    [pattern] = re.findall(r'regexMatch "(.*)" \$setting', checks)
    assert {name for name in FIELDS if re.search(pattern, name)} == set(SECRET_FILES)
    result = helm(SINGLE | {"settings": {"etcd_password": "open"}}, "template", "mq")
    assert "move settings.etcd_password to secrets" in result.stderr

"""The chart, as the real helm renders it. HELM may give the program's path."""

import json
import os
import subprocess
from pathlib import Path

import yaml

ROOT = Path(__file__).parents[2]
HELM = os.environ.get("HELM") or Path.home() / ".cache/helm-4.2/bin/helm"
NAMESPACE = "shop"
AWKWARD = "no: 'a' \"b\" \\n #c $(HOME) {{ .Values }} é\n---\nkind: Pod"

SINGLE = {"image": "leveret:test", "secrets": {"default_pass": AWKWARD}}
CLUSTER = {
    "image": "leveret:test",
    "replicas": 3,
    "existingSecret": {"name": "ours", "keys": ["cluster_secret"]},
    "etcd": {"endpoints": ["http://etcd-0:2379", "http://etcd-1:2379"]},
    "tls": {"secretName": "for-clients"},
    "cluster": {"tlsSecretName": "for-nodes"},
    "serviceMonitor": {"enabled": True, "labels": {"release": "prometheus"}},
    "definitions": {
        "content": {
            "users": [{"name": "app", "password": "secret", "tags": ["administrator"]}],
            "vhosts": [{"name": "/"}],
            "permissions": [
                {"user": "app", "vhost": "/", "configure": "", "write": ".*", "read": ".*"}
            ],
            "queues": [
                {"vhost": "/", "name": "q", "durable": True, "arguments": {"x-max-length": 10**7}}
            ],
        }
    },
}


def helm(values, *words):
    command = [HELM, *words, ROOT / "docker/helm", f"--namespace={NAMESPACE}", "--values=-"]
    env = os.environ | {"KUBECONFIG": os.devnull}
    text = json.dumps(values)
    return subprocess.run(command, input=text, env=env, capture_output=True, text=True, check=False)


class Release:
    def __init__(self, values):
        result = helm(values, "template", "mq")
        assert result.returncode == 0, result.stderr
        self.objects = list(yaml.safe_load_all(result.stdout))
        self.stateful_set = self.find("StatefulSet")["spec"]
        self.pod = self.stateful_set["template"]["spec"]
        [self.container] = self.pod["containers"]
        self.settings = self.find("ConfigMap")["data"]
        self.ports = {each["name"]: each["containerPort"] for each in self.container["ports"]}

    def find(self, kind, name="mq-leveret"):
        [found] = (o for o in self.objects if (o["kind"], o["metadata"]["name"]) == (kind, name))
        return found

    def service_ports(self, name="mq-leveret"):
        """The containers' ports to which the Service leads, by name."""
        ports = self.find("Service", name)["spec"]["ports"]
        return {each["name"]: self.ports[each["targetPort"]] for each in ports}

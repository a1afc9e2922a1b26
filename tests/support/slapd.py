"""A throwaway OpenLDAP server on loopback, with a small company in it."""

import os
import shutil
import subprocess
from base64 import b64encode

import trustme

from support.amqp_client import TIMEOUT, eventually
from support.ports import free_ports, is_listening

BASE = "dc=example,dc=com"
PEOPLE = f"ou=people,{BASE}"
GROUPS = f"ou=groups,{BASE}"
READER = f"cn=reader,{BASE}"
READER_PASSWORD = "reader-secret"

_ROOT = f"cn=root,{BASE}"
_PATH = f"{os.environ['PATH']}:/usr/sbin"
# Like Active Directory, it accepts a name with no password, as an anonymous bind.
_CONFIGURATION = f"""
include /etc/ldap/schema/core.schema
include /etc/ldap/schema/cosine.schema
include /etc/ldap/schema/inetorgperson.schema
modulepath /usr/lib/ldap
moduleload back_mdb
allow bind_anon_dn
threads 4
TLSCACertificateFile {{home}}/ca.pem
TLSCertificateFile {{home}}/server.pem
TLSCertificateKeyFile {{home}}/server.pem
{{more}}
database mdb
dbnosync
directory {{home}}/data
suffix {BASE}
rootdn {_ROOT}
rootpw root
access to attrs=userPassword by anonymous auth
access to dn.subtree={GROUPS} by users read
access to * by * read
"""


def password_of(user):
    return f"{user}-pässword"


def person(name):
    escaped = "".join(f"\\{each}" if each in ',+"\\<>;' else each for each in name)
    return f"uid={escaped},{PEOPLE}"


def group(name):
    return f"cn={name},{GROUPS}"


def person_entry(name, **more):
    fields = {"uid": name, "cn": name, "sn": name, "userPassword": password_of(name)}
    return _entry(person(name), objectClass="inetOrgPerson", **fields, **more)


def group_entry(name, *members, dn=None, **more):
    return _entry(dn or group(name), objectClass="groupOfNames", cn=name, member=members, **more)


def _entry(dn, **fields):
    lines = [
        f"{name}:: {b64encode(value.encode()).decode()}\n"
        for name, values in {"dn": dn, **fields}.items()
        for value in ([values] if isinstance(values, str) else values)
    ]
    return "".join(lines) + "\n"


def _company(elsewhere):
    """`staff` holds `ops` and `engineering`, which holds `developers`, which holds it in turn."""
    return [
        _entry(BASE, objectClass=["dcObject", "organization"], dc="example", o="Example"),
        _entry(PEOPLE, objectClass="organizationalUnit", ou="people"),
        _entry(GROUPS, objectClass="organizationalUnit", ou="groups"),
        _entry(f"ou=teams,{GROUPS}", objectClass="organizationalUnit", ou="teams"),
        _entry(READER, objectClass="person", cn="reader", sn="x", userPassword=READER_PASSWORD),
        _entry(
            f"ou=abroad,{BASE}",
            objectClass=["referral", "extensibleObject"],
            ou="abroad",
            ref=f"{elsewhere}/ou=abroad,{BASE}",
        ),
        person_entry("ann", mail="ann@example.com", employeeType=["chief", "founder"]),
        person_entry("bob", mail="bob@example.com", description=["^shared", "^team"]),
        person_entry("cyd", mail="shared@example.com", employeeType="contractor"),
        person_entry("dee", mail="shared@example.com"),
        *map(person_entry, ["Smith, J+R", "zoë", "b.b", "${vhost}"]),
        group_entry("ops", person("ann"), owner=person("cyd")),
        group_entry(
            "developers", *map(person, ["bob", "Smith, J+R", "zoë", "b.b"]), group("engineering")
        ),
        group_entry("engineering", group("developers")),
        group_entry("staff", group("ops"), group("engineering"), f"cn=night,ou=teams,{GROUPS}"),
        group_entry("night", person("dee"), dn=f"cn=night,ou=teams,{GROUPS}"),
        group_entry("R, D", person("bob"), dn=f"cn=R\\, D,{GROUPS}"),
    ]


class Slapd:
    """It refers `ou=abroad` to `referral_port`. `more` is more lines for its configuration."""

    def __init__(self, home, more=""):
        self.port = free_ports(3)
        self.tls_port, self.referral_port = self.port + 1, self.port + 2
        self.url = f"ldap://127.0.0.1:{self.port}"
        self.tls_url = f"ldaps://127.0.0.1:{self.tls_port}"
        self.authority = trustme.CA()
        self.ca_file = home / "ca.pem"
        self.process = None
        self._conf = home / "slapd.conf"
        self._log_file = home / "slapd.log"
        (home / "data").mkdir()
        self.authority.cert_pem.write_to_path(self.ca_file)
        certificate = self.authority.issue_cert("127.0.0.1", "localhost")
        certificate.private_key_and_cert_chain_pem.write_to_path(home / "server.pem")
        self._conf.write_text(_CONFIGURATION.format(home=home, more=more))
        company = _company(f"ldap://127.0.0.1:{self.referral_port}")
        _run("slapadd", "-q", "-f", self._conf, text="".join(company))

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()

    @property
    def log(self):
        """A line for each connection, request and result."""
        return self._log_file.read_text("utf-8", "replace")

    def start(self):
        urls = f"{self.url} {self.tls_url}"
        with self._log_file.open("ab") as log:
            command = [_program("slapd"), "-d", "stats", "-f", self._conf, "-h", urls]
            self.process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stderr=log)
        eventually(lambda: is_listening(self.tls_port) or self.process.poll() is not None, "slapd")
        assert self.process.poll() is None, self.log
        return self

    def stop(self):
        self.process.terminate()
        self.process.wait(TIMEOUT)

    def change(self, ldif):
        """Entries with no `changetype` are added."""
        _run("ldapmodify", "-a", "-x", "-H", self.url, "-D", _ROOT, "-w", "root", text=ldif)


def _program(name):
    path = shutil.which(name, path=_PATH)
    assert path, f"{name} is not installed: it is in Debian's slapd or ldap-utils"
    return path


def _run(name, *arguments, text):
    done = subprocess.run(
        [_program(name), *arguments], input=text.encode(), capture_output=True, check=False
    )
    assert done.returncode == 0, done.stderr

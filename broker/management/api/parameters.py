"""Runtime parameters, and the policies and operator policies that are kept as such."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from msgspec import Struct, field

from leveret.broker.auth.patterns import check_pattern
from leveret.broker.definitions.exporting import Json
from leveret.broker.engine.vhosts.parameters import needs_stored_author
from leveret.broker.engine.vhosts.policies import OPERATOR_POLICY, POLICY, Policy
from leveret.broker.engine.vhosts.quotas import VHOST_LIMITS
from leveret.broker.engine.vhosts.vhost import VirtualHost
from leveret.broker.links.components import SHOVEL
from leveret.broker.management.api import link_passwords
from leveret.broker.management.api.governing import matches
from leveret.broker.management.http.call import Call
from leveret.broker.management.http.conditions import Current
from leveret.broker.management.http.listing import rows
from leveret.broker.management.http.replies import (
    not_authorised,
    not_found,
    stored,
    validation_failed,
)
from leveret.broker.management.http.routes import ApiRoutes, Level
from leveret.broker.management.http.tables import Arguments, to_table
from leveret.broker.management.impact import link_losses, previews
from leveret.broker.management.impact.losses import Loss
from leveret.protocol.content.errors import ChannelError, Reply

routes = ApiRoutes()

_PARAMETER = "/api/parameters/{component}/{vhost}/{name}"
_POLICY = "/api/policies/{vhost}/{name}"
_OPERATOR_POLICY = "/api/operator-policies/{vhost}/{name}"
_GLOBAL = "/api/global-parameters/{name}"

_RESTRAINTS = (OPERATOR_POLICY, VHOST_LIMITS)
"""These are there to hold a policymaker back."""


class _Parameter(Struct):
    value: Any


class _Policy(Struct):
    pattern: str
    definition: Arguments
    priority: int = 0
    apply_to: str = field(default="all", name="apply-to")


@routes.get("/api/parameters", Level.POLICYMAKER)
@routes.get("/api/parameters/{component}", Level.POLICYMAKER)
@routes.get("/api/parameters/{component}/{vhost}", Level.POLICYMAKER)
async def list_parameters(call: Call) -> object:
    wanted = call.path.get("component")
    parameters = [
        _describe_parameter(call, vhost, component, name)
        for vhost in _vhosts(call)
        for component, values in vhost.parameters.values.items()
        if component == wanted or (wanted is None and component != POLICY)
        for name in sorted(values)
    ]
    return await rows(call, parameters)


@routes.get(_PARAMETER, Level.POLICYMAKER)
async def show_parameter(call: Call) -> object:
    described = _describe_parameter(call, call.vhost(), _component(call), _existing_name(call))
    return _current(call).show(described)


@routes.put(_PARAMETER, Level.POLICYMAKER)
async def put_parameter(call: Call) -> object:
    await call.catch_up(call.vhost())
    return _put(call, _value(call))


@routes.post(_PARAMETER + "/preview", Level.POLICYMAKER)
async def preview_parameter(call: Call) -> object:
    return await _preview(call, _value(call))


@routes.get("/api/policies", Level.POLICYMAKER)
@routes.get("/api/policies/{vhost}", Level.POLICYMAKER)
@routes.get("/api/operator-policies", Level.POLICYMAKER)
@routes.get("/api/operator-policies/{vhost}", Level.POLICYMAKER)
async def list_policies(call: Call) -> object:
    component = _component(call)
    policies = [
        _describe_policy(vhost, component, name)
        for vhost in _vhosts(call)
        for name in sorted(vhost.parameters.of(component))
    ]
    return await rows(call, policies)


@routes.get(_POLICY, Level.POLICYMAKER)
@routes.get(_OPERATOR_POLICY, Level.POLICYMAKER)
async def show_policy(call: Call) -> object:
    described = _describe_policy(call.vhost(), _component(call), _existing_name(call))
    return _current(call).show(described)


@routes.put(_POLICY, Level.POLICYMAKER)
@routes.put(_OPERATOR_POLICY, Level.ADMINISTRATOR)
async def put_policy(call: Call) -> object:
    await call.catch_up(call.vhost())
    return _put(call, _policy_value(call))


@routes.post(_POLICY + "/preview", Level.POLICYMAKER)
@routes.post(_OPERATOR_POLICY + "/preview", Level.POLICYMAKER)
async def preview_policy(call: Call) -> object:
    return await _preview(call, _policy_value(call))


@routes.get(_POLICY + "/matches", Level.POLICYMAKER)
@routes.get(_OPERATOR_POLICY + "/matches", Level.POLICYMAKER)
async def list_matches(call: Call) -> object:
    component, name = _component(call), _existing_name(call)
    return await matches(call, component, Policy(name, call.vhost().parameters.of(component)[name]))


@routes.post(_POLICY + "/matches", Level.POLICYMAKER)
@routes.post(_OPERATOR_POLICY + "/matches", Level.POLICYMAKER)
async def preview_matches(call: Call) -> object:
    """A draft need have no definition yet."""
    component, name, value = _component(call), call.name("name"), _policy_value(call)
    check_pattern(call.body(_Policy).pattern)
    draft = Policy(name, value)
    if draft.definition:
        call.node.components[component].check(call.vhost(), name, value)
    return await matches(call, component, draft)


@routes.delete(_PARAMETER, Level.POLICYMAKER)
@routes.delete(_POLICY, Level.POLICYMAKER)
@routes.delete(_OPERATOR_POLICY, Level.ADMINISTRATOR)
async def delete_parameter(call: Call) -> object:
    await call.catch_up(call.vhost())
    component, name, loss = _component_to_change(call), _existing_name(call), Loss()
    if Loss.is_wanted(call):  # Counting may take a call to another broker.
        loss, _ = await link_losses.of_parameter(call, component, name)
    _current(call).check(call)
    loss.check(call)
    call.vhost().parameters.delete(component, name)
    return loss.answer(call)


@routes.get(_PARAMETER + "/preview", Level.POLICYMAKER)
@routes.get(_POLICY + "/preview", Level.POLICYMAKER)
@routes.get(_OPERATOR_POLICY + "/preview", Level.POLICYMAKER)
async def preview_deletion(call: Call) -> object:
    vhost, component, name = call.vhost(), _component(call), _existing_name(call)
    if component in (POLICY, OPERATOR_POLICY):
        return {"warnings": await previews.of_policy(vhost, component, name, None)}
    loss, warnings = await link_losses.of_parameter(call, component, name)
    return loss.describe() | {"warnings": warnings}


@routes.get("/api/global-parameters", Level.ADMINISTRATOR)
async def list_global_parameters(call: Call) -> object:
    values = call.node.global_parameters.values
    return await rows(call, [{"name": name, "value": values[name]} for name in sorted(values)])


@routes.get(_GLOBAL, Level.ADMINISTRATOR)
async def show_global_parameter(call: Call) -> object:
    name, values = call.path["name"], call.node.global_parameters.values
    if name not in values:
        raise not_found(f"no global parameter '{name}'")
    return _current_global(call).show({"name": name, "value": values[name]})


@routes.put(_GLOBAL, Level.ADMINISTRATOR)
async def put_global_parameter(call: Call) -> object:
    current = _current_global(call)
    current.check(call)
    call.node.global_parameters.put(call.name("name"), _value(call))
    return stored(is_new=current.is_absent)


@routes.delete(_GLOBAL, Level.ADMINISTRATOR)
async def delete_global_parameter(call: Call) -> None:
    current = _current_global(call)
    if current.is_absent:
        raise not_found(f"no {current.subject}")
    current.check(call)
    call.node.global_parameters.delete(call.path["name"])


def _vhosts(call: Call) -> list[VirtualHost]:
    """Parameters say where links lead, so the monitoring tag does not open others' to a user."""
    vhosts = {each.name: each for each in call.vhosts()}
    if Level.ADMINISTRATOR.admits(call.user):
        return list(vhosts.values())
    return [vhosts[name] for name in call.open_to(list(vhosts))]


def _component(call: Call) -> str:
    collection = call.local_path().split("/")[2]
    return call.path.get("component") or (POLICY if collection == "policies" else OPERATOR_POLICY)


def _component_to_change(call: Call) -> str:
    component = _component(call)
    if component in _RESTRAINTS and not Level.ADMINISTRATOR.admits(call.user):
        raise not_authorised(f"only an administrator may change {component}")
    return component


def _existing_name(call: Call) -> str:
    vhost, component, name = call.vhost(), _component(call), call.path["name"]
    if name not in vhost.parameters.of(component):
        raise not_found(f"no {component} '{name}' in vhost '{vhost.name}'")
    return name


def _value(call: Call) -> object:
    return to_table({"value": call.body(_Parameter).value})["value"]


def _policy_value(call: Call) -> object:
    given = call.body(_Policy)
    value = {
        "pattern": given.pattern,
        "apply-to": given.apply_to,
        "definition": to_table(given.definition),
        "priority": given.priority,
    }
    return to_table(value)


def _put(call: Call, value: object) -> object:
    parameters, component = call.vhost().parameters, _component_to_change(call)
    if parameters.acts_as_author(component) and not (call.is_owner or call.is_stored_user()):
        raise not_authorised(needs_stored_author(call.author()))
    current = _current(call)
    current.check(call)
    with _validating():
        name = call.name("name")
        parameters.put(component, name, *link_passwords.edited(call, component, name, value))
    return stored(is_new=current.is_absent)


@contextmanager
def _validating() -> Iterator[None]:
    try:
        yield
    except ChannelError as error:
        if error.reply != Reply.PRECONDITION_FAILED:
            raise
        raise validation_failed(error.reason) from None


async def _preview(call: Call, value: object) -> Json:
    vhost, component, name = call.vhost(), _component(call), call.name("name")
    _current(call).check(call)
    if component in (POLICY, OPERATOR_POLICY):
        call.node.components[component].check(vhost, name, value)
        return {"warnings": await previews.of_policy(vhost, component, name, Policy(name, value))}
    link_passwords.edited(call, component, name, value)
    return {"warnings": list(previews.of_shovel(vhost, value)) if component == SHOVEL else []}


def _current(call: Call) -> Current:
    parameters, component, name = call.vhost().parameters, _component(call), call.path["name"]
    exists = name in parameters.of(component)
    definition = [link_passwords.readable(call, parameters, component, name)] if exists else None
    return Current(f"{component} '{name}'", definition)


def _current_global(call: Call) -> Current:
    name, values = call.path["name"], call.node.global_parameters.values
    return Current(f"global parameter '{name}'", [values[name]] if name in values else None)


def _describe_parameter(call: Call, vhost: VirtualHost, component: str, name: str) -> Json:
    value = link_passwords.shown(call, vhost.parameters, component, name)
    return {"vhost": vhost.name, "component": component, "name": name, "value": value}


def _describe_policy(vhost: VirtualHost, component: str, name: str) -> Json:
    value: Any = vhost.parameters.of(component)[name]
    return {"apply-to": "all", "priority": 0, **value, "vhost": vhost.name, "name": name}

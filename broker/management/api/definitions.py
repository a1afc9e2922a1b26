"""Exporting definitions, and importing them or previewing that, in slices."""

import logging
from collections import Counter
from collections.abc import AsyncIterator

from leveret.broker.definitions import exporting
from leveret.broker.definitions.exporting import Json
from leveret.broker.definitions.importing import Import
from leveret.broker.definitions.outcomes import Action, Outcome
from leveret.broker.definitions.reading import parse
from leveret.broker.engine.node.node import Node
from leveret.broker.links.planning import planned_links
from leveret.broker.management.api import link_passwords, protection
from leveret.broker.management.http.call import Call
from leveret.broker.management.http.listing import json_array, streamed
from leveret.broker.management.http.replies import encode, report, wants_report
from leveret.broker.management.http.routes import ApiRoutes, Level
from leveret.broker.management.pacing import paced
from leveret.storage.sizes import MIB

log = logging.getLogger("leveret.management")
routes = ApiRoutes()

_DOCUMENT_BYTES = 32 * MIB


@routes.get("/api/definitions", Level.ADMINISTRATOR)
@routes.get("/api/all-configuration", Level.ADMINISTRATOR)
async def export_node(call: Call) -> object:
    holds_secrets = exporting.holds_secrets(call.node.users.values(), call.vhosts())
    return _export(call, exporting.node_sections(call.node), holds_secrets)


@routes.get("/api/definitions/{vhost}", Level.ADMINISTRATOR)
async def export_vhost(call: Call) -> object:
    holds_secrets = exporting.holds_secrets((), call.vhosts())
    return _export(call, exporting.vhost_sections(call.vhost()), holds_secrets)


@routes.post("/api/definitions", Level.ADMINISTRATOR, _DOCUMENT_BYTES)
@routes.post("/api/all-configuration", Level.ADMINISTRATOR, _DOCUMENT_BYTES)
@routes.post("/api/definitions/{vhost}", Level.ADMINISTRATOR, _DOCUMENT_BYTES)
async def import_definitions(call: Call) -> object:
    async with call.context.import_lock:
        job, _ = await _rehearse(call)
        links = await _link_changes(call.node, job.rehearsed)
        for vhost in call.vhosts():
            await call.catch_up(vhost)
        outcomes = []
        async for outcome in paced(job.apply()):
            outcomes.append(outcome)
            if outcome.action is Action.SKIP:
                log.warning("%s", outcome.warning())
        counts = Counter(outcome.action.value for outcome in outcomes)
        if outcomes or not call.is_part:
            call.audit("definitions.imported", vhost=call.path.get("vhost"), **counts)
    return report(await _describe(outcomes, links)) if wants_report(call.request) else None


# It has a path of its own, so that a broker that knows of no preview cannot take it for an import.
@routes.post("/api/definitions-preview", Level.ADMINISTRATOR, _DOCUMENT_BYTES)
@routes.post("/api/definitions-preview/{vhost}", Level.ADMINISTRATOR, _DOCUMENT_BYTES)
async def preview_import(call: Call) -> object:
    async with call.context.import_lock:
        job, outcomes = await _rehearse(call)
        return await _describe(outcomes, await _link_changes(call.node, job.rehearsed))


async def _rehearse(call: Call) -> tuple[Import, list[Outcome]]:
    vhost = call.vhost().name if "vhost" in call.path else None
    definitions = [each async for each in paced(parse(call.data, "definitions", vhost))]
    if call.node.shard == 0:  # It alone takes the users.
        await call.runtime.hasher.prepare(definitions)
    if call.is_owner:
        job = Import(call.node, definitions)
    else:
        job = Import(call.node, definitions, call.author(), protection.check_user_change)
    return job, [outcome async for outcome in paced(job.rehearse()) if outcome is not None]


async def _link_changes(node: Node, rehearsed: Node) -> list[Json]:
    before, after = [
        {link.id: link async for links in paced(planned_links(each)) for link in links}
        for each in (node, rehearsed)
    ]
    changes = [("stop", link) for key, link in before.items() if key not in after]
    for key, link in after.items():
        if link != before.get(key):
            changes.append(("restart" if key in before else "start", link))
    return [{"action": action, **link.description} for action, link in changes]


async def _describe(outcomes: list[Outcome], links: list[Json]) -> Json:
    lists: dict[Action, list[Json]] = {Action.ADD: [], Action.CHANGE: [], Action.SKIP: []}
    async for outcome in paced(outcomes):
        if outcome.action in lists:
            lists[outcome.action].append(outcome.describe())
    unchanged = len(outcomes) - sum(map(len, lists.values()))
    described = {action.value: entries for action, entries in lists.items()}
    return described | {Action.KEEP.value: unchanged, "links": links}


def _export(call: Call, sections: exporting.Sections, holds_secrets: bool) -> object:
    if not link_passwords.wants_secrets(call):
        sections, holds_secrets = exporting.without_secrets(sections), False
    return streamed(_document(exporting.HEADING | {"holds_secrets": holds_secrets}, sections))


async def _document(heading: Json, sections: exporting.Sections) -> AsyncIterator[bytes]:
    yield encode(heading).removesuffix(b"}")
    for name, entries in sections.items():
        yield b",%b:" % encode(name)
        async for chunk in json_array(map(exporting.to_json, entries)):
            yield chunk
    yield b"}"

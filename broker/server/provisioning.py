"""What the settings put into a node at each start, before it has any client."""

import asyncio
import hashlib
import logging
from pathlib import Path

import msgspec

from leveret.broker.definitions.exporting import LOADED_DIGEST
from leveret.broker.definitions.importing import Import
from leveret.broker.definitions.reading import Definition, DefinitionsError, read_path
from leveret.broker.engine.core.catalog import make_key
from leveret.broker.engine.node.event_exchange import EVENT_EXCHANGE
from leveret.broker.engine.node.node import Node
from leveret.broker.server.first_user import provision_users
from leveret.broker.server.hasher import Hasher
from leveret.broker.server.loading import run_in_slices
from leveret.broker.server.machine import default_cluster_name
from leveret.broker.server.new_vhosts import set_defaults
from leveret.broker.server.setting_types import SettingsError
from leveret.broker.server.settings import Settings
from leveret.protocol.content.strings import printable

log = logging.getLogger("leveret.server")


async def provision(node: Node, hasher: Hasher, settings: Settings) -> None:
    """Raises SettingsError."""
    if node.shard == 0:
        settings.check_enough_shards(node.placements.shards_in_use())
    node.default_queue_type = settings.default_queue_type
    _publish_events(node, settings.event_exchange)
    node.hashing_algorithm = settings.hashing_algorithm()
    if settings.vhost_defaults:
        await set_defaults(node, hasher, settings.vhost_defaults)
    path, skip = settings.definitions, settings.skip_unchanged_definitions
    try:
        loaded = await _load_definitions(node, hasher, path, skip_unchanged=skip) if path else []
    except DefinitionsError as error:
        raise SettingsError(str(error)) from None
    if node.shard > 0:  # The rest is in the directory.
        return
    await provision_users(node, hasher, settings, loaded)
    parameters = node.global_parameters
    if settings.cluster_name is not None:
        parameters.put("cluster_name", settings.cluster_name)
    elif (settings.etcd or settings.shards > 1) and "cluster_name" not in parameters.values:
        parameters.put("cluster_name", default_cluster_name())  # For every leader and shard.


def _publish_events(node: Node, wanted: str | None) -> None:
    node.publish_events(wanted)
    for name, vhost in node.vhosts.items():
        exchange = vhost.exchanges.get(EVENT_EXCHANGE)
        if exchange is not None and exchange.bindings and name != wanted:
            log.warning("%s gets no events: set event_exchange", printable(exchange.describe()))


async def _load_definitions(
    node: Node, hasher: Hasher, path: Path, *, skip_unchanged: bool
) -> list[Definition]:
    definitions = await asyncio.to_thread(read_path, path)
    digest = _digest(definitions) if skip_unchanged else None
    if digest and _loaded_digest(node) == digest:
        log.info("the definitions in %s are unchanged, and are not loaded again", path)
        return []
    warnings: list[str] = []
    await hasher.prepare(definitions)
    await run_in_slices(Import(node, definitions).run(warnings))
    _note_digest(node, digest)
    for warning in warnings:
        log.warning("%s", warning)
    log.info("loaded %d definitions from %s", len(definitions) - len(warnings), path)
    if node.shard == 0 and not node.users:
        log.warning("nobody can log in: %s has no users, and no default one is made", path)
    return definitions


def _loaded_digest(node: Node) -> object:
    """Each shard loads its own part, and only shard 0 may set a global parameter."""
    if node.shard == 0:
        return node.global_parameters.values.get(LOADED_DIGEST)
    return next((each["digest"] for each in node.catalog.read(LOADED_DIGEST)), None)


def _note_digest(node: Node, digest: str | None) -> None:
    if node.shard > 0:
        node.catalog.save(make_key(LOADED_DIGEST), {"digest": digest})
    elif digest:
        node.global_parameters.put(LOADED_DIGEST, digest)
    else:
        node.global_parameters.delete(LOADED_DIGEST)


def _digest(definitions: list[Definition]) -> str:
    """It is stored, so a change to how it is made loads unchanged definitions once more."""
    entries = [
        (type(each.entry).__name__.removesuffix("Entry"), each.entry) for each in definitions
    ]
    return hashlib.sha256(msgspec.json.encode(entries)).hexdigest()

"""The two checks that each node answers for itself. Balancers ask them, so they need no login."""

from aiohttp import web

LEADER = "/api/health/checks/leader"
IN_SYNC = "/api/health/checks/in-sync"
PROBES = LEADER, IN_SYNC


def probe_reply(problem: str | None) -> web.Response:
    if problem is None:
        return web.json_response({"status": "ok"})
    return web.json_response({"status": "failed", "reason": problem}, status=503)

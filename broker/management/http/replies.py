"""JSON replies, and refusals in RabbitMQ's form: a status, and `{error, reason}`."""

import msgspec
from aiohttp import web

from leveret.broker.definitions.exporting import Json, to_json
from leveret.protocol.content.errors import AmqpError, Reply

JSON_TYPE = "application/json"
CHANGES = ("PUT", "POST")
_REPORT = "return=representation"


class Refusal(Exception):
    def __init__(self, status: int, error: str, reason: str, **more: str) -> None:
        super().__init__(reason)
        self.status = status
        self.body = {"error": error, "reason": reason, **more}

    def response(self) -> web.Response:
        return reply(self.body, self.status)


def bad_request(reason: str) -> Refusal:
    return Refusal(400, "bad_request", reason)


def validation_failed(detail: str) -> Refusal:
    """RabbitMQ's words for a bad parameter or policy, which clients look for."""
    return Refusal(400, "bad_request", f"Validation failed: {detail}", detail=detail)


def not_authorised(reason: str) -> Refusal:
    return Refusal(401, "not_authorised", reason)


def not_found(detail: str) -> Refusal:
    """Clients compare both of RabbitMQ's phrases, so what is missing has a field of its own."""
    return Refusal(404, "Object Not Found", "Not Found", detail=detail)


def not_found_to_change(detail: str, reason: str = "") -> Refusal:
    """RabbitMQ words the 404 of a PUT or a POST unlike its others."""
    return Refusal(404, "not_found", reason or detail, detail=detail)


def precondition_failed(reason: str) -> Refusal:
    return Refusal(412, "precondition_failed", reason)


def refusal_for(error: AmqpError, method: str) -> Refusal:
    if error.reply == Reply.NOT_FOUND:
        return not_found_to_change(error.reason) if method in CHANGES else not_found(error.reason)
    return (not_authorised if error.reply == Reply.ACCESS_REFUSED else bad_request)(error.reason)


def encode(value: object) -> bytes:
    """A field table must have been through `to_json`. Names need not."""
    try:
        return msgspec.json.encode(value)
    except UnicodeEncodeError:  # Some client chose a name that is not UTF-8.
        return msgspec.json.encode(to_json(value))


def reply(value: object, status: int = 200) -> web.Response:
    return web.Response(body=encode(value), status=status, content_type=JSON_TYPE)


def stored(*, is_new: bool) -> web.Response:
    """The answer to a PUT."""
    return web.Response(status=201 if is_new else 204)


def wants_report(request: web.Request) -> bool:
    """Whether the client asks, by RFC 7240, to hear more of what was done than RabbitMQ tells."""
    preferences = ",".join(request.headers.getall("Prefer", ())).split(",")
    return _REPORT in (each.partition(";")[0].strip() for each in preferences)


def report(value: Json) -> web.Response:
    response = reply(value)
    response.headers["Preference-Applied"] = _REPORT
    return response

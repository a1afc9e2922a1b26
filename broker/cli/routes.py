"""`leveret explain` and `unroutable`."""

from collections.abc import Iterator
from typing import Any

import click

from leveret.broker.cli.api import Api
from leveret.broker.cli.messages import local_time
from leveret.broker.cli.output import aligned, report, report_list
from leveret.broker.cli.remote import exchange_in_path, pairs_option, remote
from leveret.broker.management.wording import counted

_VIA = {"publish": "", "binding": ", by a binding", "alternate": ", as an alternate exchange"}


@click.command()
@click.argument("key", default="")
@click.option("--exchange", "-e", default="", help="Unset, KEY is the name of a queue.")
@pairs_option("--header", "headers", "A header.")
@remote
def explain(api: Api, key: str, exchange: str, headers: dict[str, Any]) -> None:
    """Show where a message would go, and why. Nothing is published."""
    question = {"routing_key": key, "headers": headers}
    route = api.post("exchanges", api.vhost, exchange_in_path(exchange), "explain", body=question)
    report(route, _describe_route(route))


def _describe_route(route: Any) -> Iterator[str]:
    for hop in route["hops"]:
        yield f"{hop['exchange'] or '(default)'} ({hop['type']}){_VIA[hop['via']]}"
        rows = [
            (
                "match" if binding["matched"] else "no match",
                f"'{binding['routing_key']}'",
                f"-> {binding['destination_type']} '{binding['destination']}'",
                binding["arguments"],
            )
            for binding in hop["bindings"]
        ]
        for line in aligned(rows) or ["no bindings" if hop["exchange"] else "no such queue"]:
            yield f"  {line}"
        if hop["omitted"]:
            yield f"  and {counted(hop['omitted'], 'more binding')}"
        if hop.get("missing_alternate") is not None:
            yield f"  its alternate exchange '{hop['missing_alternate']}' does not exist"
    if route.get("internal"):
        yield "A publish would be refused, as the exchange is internal."
    elif route["routed"]:
        yield f"Reaches {counted(len(route['queues']), 'queue')}: {', '.join(route['queues'])}"
    else:
        yield "Reaches no queue."


@click.command()
@remote
def unroutable(api: Api) -> None:
    """List the latest publishes that reached no queue."""
    report_list(
        api.listing("unroutable"),
        {
            "time": lambda each: local_time(each["at"]),
            "vhost": "vhost",
            "exchange": lambda each: each["exchange"] or "(default)",
            "key": "routing_key",
            "returned": "returned",
        },
        empty="No unroutable publishes.",
    )

"""Exchanges, bindings, and the diagram that explains a route."""

import pytest
from playwright.sync_api import expect

from support.amqp_client import texts
from support.web_ui import AWKWARD

pytestmark = pytest.mark.browser


def lit(ui):
    return sorted(ui.page.locator(".node.lit > title").all_text_contents())


def test_an_exchange_is_declared_bound_published_to_and_unbound(ui, channel):
    queue = channel.queue()
    ui.open("exchanges")
    ui.click("New exchange")
    ui.submit("Create", {"Name": AWKWARD, "Type": "x-delayed-message", "x-delayed-type": "topic"})
    ui.link(AWKWARD).click()
    ui.click("Add binding")
    ui.submit("Bind", {"Named": queue, "Routing key": "订单/%.#"})

    ui.click("Publish")
    ui.submit("Publish", {"Routing key": "订单/%.new", "Body": "now"})
    assert texts(channel.take(queue, 1)) == ["now"]
    ui.click("Publish")
    ui.add_entries("Headers", {"x-delay": 3_600_000})
    ui.submit("Publish", {"Routing key": "订单/%.new", "Body": "later"})
    expect(ui.card("Settings")).to_contain_text("Delayed messages1")

    ui.click("Unbind")
    ui.submit("Unbind")
    expect(ui.card("Bindings")).to_contain_text("No bindings")


def test_an_explained_route_lights_up(ui, channel):
    spare = channel.exchange("fanout", name="spare")
    front = channel.exchange("topic", {"alternate-exchange": spare}, name="front")
    inner = channel.exchange("fanout", name="inner")
    channel.link(front, inner, "order.*")
    channel.link(inner, front)
    channel.bind(channel.queue(name=AWKWARD), inner)
    channel.bind(channel.queue(name="refunds"), front, "refund.*")
    channel.bind(channel.queue(name="strays"), spare)
    ui.open("topology")
    expect(ui.page.locator(".node")).to_have_count(6)

    ui.fill(ui.page, {"Exchange": front, "Routing key": "order.new"})
    ui.click("Explain")
    expect(ui.page.locator(".node.lit")).to_have_count(3)
    assert lit(ui) == ["front", "inner", AWKWARD]
    expect(ui.card("Explain a route")).to_contain_text("no matchrefund.*")

    ui.fill(ui.page, {"Routing key": "other"})
    ui.click("Explain")
    expect(ui.page.locator(".label.lit > title")).to_have_text(["alternate"])
    assert lit(ui) == ["front", "spare", "strays"]


def test_an_unroutable_publish_leads_to_its_explanation(ui, channel):
    channel.bound_queue("amq.direct", "right")
    channel.publish("amq.direct", AWKWARD)
    expect(ui.card("Recently unroutable")).to_contain_text(AWKWARD)
    ui.link("Why?").click()
    expect(ui.card("Explain a route")).to_contain_text("It would reach no queue")
    expect(ui.page.get_by_label("Routing key")).to_have_value(AWKWARD)


def test_every_unroutable_publish_can_be_asked_about_with_its_headers(ui, channel):
    channel.exchange("headers", {"alternate-exchange": "spare"}, name="x")
    for number in range(20):
        channel.publish("x", "k" * 255, headers={"n": number, "note": "a\nb"})
    expect(ui.link("Why?")).to_have_count(20)
    assert ui.is_in_sight(ui.link("Why?").last)
    ui.link("Why?").first.click()
    answer = ui.card("Explain a route")
    expect(answer).to_contain_text("Its alternate exchange “spare” does not exist")

    channel.bind(channel.queue(name="late"), "x", arguments={"n": 19, "note": "a\nb"})
    expect(answer).to_contain_text("It would reach 1 queue")
    expect(ui.page.locator(".node.lit > title")).to_have_text(["x", "late"])
    ui.click("Explain")
    ui.page.reload()
    expect(answer).to_contain_text("It would reach 1 queue")


def test_a_publish_to_an_internal_exchange_is_said_to_be_refused(ui, channel):
    channel.bound_queue(channel.exchange("fanout", name="inner", internal=True))
    ui.open("exchanges", "/", "inner")
    ui.link("Explain a route").click()
    expect(ui.card("Explain a route")).to_contain_text("refused, as this exchange is internal")

"""The Cluster page, on any node. Clusters need etcd and HAProxy."""

import pytest
from playwright.sync_api import expect

from support.cluster import Cluster, fill
from support.etcd import Etcd
from support.haproxy import SOURCE, HAProxy
from support.web_ui import AWKWARD, WebUI

pytestmark = pytest.mark.browser


def test_a_single_node_says_that_it_is_one(make_ui):
    ui = make_ui("--node-name", AWKWARD).log_in()
    ui.link("Cluster").click()
    expect(ui.card("Nodes")).to_contain_text(f"{AWKWARD} runs alone")


def test_a_follower_serves_the_ui_which_shows_every_copy(browser, tmp_path):
    with (
        Etcd(tmp_path) as etcd,
        Cluster(tmp_path, etcd.start()) as cluster,
        browser.new_context() as forwarded,
        browser.new_context() as direct,
    ):
        leader, followers = cluster.start().leader(), cluster.followers()
        ui = WebUI(forwarded.new_page(), followers[0]).log_in()
        expect(ui.card("Nodes").get_by_role("row")).to_have_count(4)
        ui.link("Cluster").click()
        expect(ui.tile("Leader")).to_have_text(leader.name)
        expect(ui.tile("In sync")).to_have_text("3")
        expect(ui.row("follower")).to_contain_text(["in sync", "in sync"])
        expect(ui.row("follower").get_by_role("meter", name="Memory")).to_have_count(2)

        assert ui.faults == []

        page = direct.new_page()
        ui = WebUI(page, leader).log_in()
        ui.link("Cluster").click()
        for follower in followers:
            follower.kill()
        expect(ui.tile("In sync")).to_have_text("1")
        expect(ui.row("follower").last).to_contain_text("down")
        expect(ui.row("follower").get_by_role("meter")).to_have_count(0)
        expect(page.get_by_role("alert")).to_contain_text("Too few nodes are in sync")
        assert ui.faults == []


def test_the_ui_tells_of_etcd_and_leads_through_a_failover(browser, tmp_path):
    with (
        Etcd(tmp_path) as etcd,
        Cluster(tmp_path, etcd.start(), "--proxy-from", SOURCE) as cluster,
        HAProxy(cluster.start()) as proxy,
        browser.new_context() as direct,
        browser.new_context() as balanced,
    ):
        leader = cluster.leader()
        fill(leader, "kept")
        origin = f"http://127.0.0.1:{proxy.await_leader().management_port}"
        ui = WebUI(direct.new_page(), leader).log_in()
        proxied = WebUI(balanced.new_page(), leader, origin=origin).log_in()
        for each in (ui, proxied):
            each.tolerate("net::ERR_")
            each.tolerate("503")
            each.open("queues", "/", "q")
        alert = ui.page.get_by_role("alert")
        etcd.kill()
        expect(alert).to_contain_text("The leader cannot reach etcd")
        etcd.start()
        expect(alert).to_have_count(0)

        job = leader.api.post("queues/%2F/q/replay")["id"]
        leader.kill()
        expect(alert.get_by_role("link")).to_have_count(2)
        successor = cluster.leader(besides=leader)
        assert successor.api.get(f"jobs/{job}")["state"] in ("done", "interrupted")
        fill(successor, "later")
        expect(proxied.tile("Ready")).to_have_text("2")
        expect(proxied.row("Replay")).to_be_visible()
        assert ui.faults == proxied.faults == []

        direct.unroute_all()
        alert.get_by_role("link", name=successor.name, exact=True).click()
        ui.page.wait_for_url(f"{successor.management_url}/#/queues/%2F/q")
        expect(ui.log_in().tile("Ready")).to_have_text("2")

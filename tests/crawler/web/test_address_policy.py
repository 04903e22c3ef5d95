import pytest

from crawler.registry.add import add_source
from crawler.web import urls
from crawler.web.address_policy import AddressPolicy
from tests.support.http_server import (
    get_outcomes_by_file,
    make_redirect,
)

SITE, _ = urls.split_url("http://photos.example/")


@pytest.mark.parametrize(
    "address",
    [
        "127.0.0.1",
        "10.1.2.3",
        "172.16.0.1",
        "192.168.1.1",
        "169.254.7.7",
        "100.64.0.1",
        "0.0.0.0",
        "224.0.0.1",
        "::",
        "::1",
        "fe80::1",
        "fd00::1",
        "fec0::1",
        "::ffff:10.0.0.1",
        "64:ff9b::a00:1",
        "2002:a00:1::",
        "::10.0.0.1",
    ],
)
def test_address_policy_blocks_private_address_unless_allowlisted(address):
    assert not AddressPolicy(["other.example", "photos.example:81", "10.9.0.0/16"]).is_allowed(SITE, address)
    assert AddressPolicy(["Photos.Example"]).is_allowed(SITE, address)


def test_address_policy_allows_public_addresses_and_allowlisted_networks():
    assert all(
        AddressPolicy(["10.0.0.0/8"]).is_allowed(SITE, address)
        for address in ("93.184.216.34", "2606:2800::1", "10.1.2.3")
    )


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "2130706433", "0x7f.1", "[::ffff:127.0.0.1]"])
def test_address_policy_blocks_loopback_in_every_notation(project, server, add_urls, run_collect, host):
    add_urls(f"http://{host}:{server.server_port}/a.jpg", allow_hosts=())
    run_collect()
    assert get_outcomes_by_file(project) == {"a.jpg": "private_address"}
    assert server.requests == []


def test_address_policy_blocks_redirect_to_another_private_host(
    project, start_server, server, add_urls, run_collect, tmp_path
):
    private_server = start_server()
    server.routes["/out"] = make_redirect(f"{private_server.url}/secret.jpg")
    add_urls("/out", "/1.jpg", allow_hosts=[server.host])
    # Another source's permission, and its open connection, must not be borrowed.
    (tmp_path / "inner.txt").write_text(f"{private_server.url}/2.jpg Bo")
    add_source(project, str(tmp_path / "inner.txt"), allow_hosts=[private_server.host])
    run_collect()
    assert get_outcomes_by_file(project) == {"out": "private_address", "1.jpg": "stored", "2.jpg": "stored"}
    assert not private_server.list_requests("/secret")

"""Blocks requests to loopback, private and other non-public addresses, unless a source allows them."""

from collections.abc import Iterable
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network

from crawler.web import urls
from curation.errors import FacemillError, Unusable

_IPV4_EMBEDDING_NETWORKS = (IPv6Network("::ffff:0:0/96"), IPv6Network("64:ff9b::/96"))
_IPV6_UNICAST = IPv6Network("2000::/3")


class AddressPolicy:
    """Allows public addresses, and the hosts and networks of a source's `--allow-host`."""

    def __init__(self, allowlist: Iterable[str] = ()) -> None:
        """An `allowlist` entry is a hostname or address with an optional port, or a network such as `10.0.0.0/8`."""
        self._allowed_networks: list[IPv4Network | IPv6Network] = []
        self._allowed_hosts: set[tuple[str, int | None]] = set()
        for entry in allowlist:
            try:
                self._allowed_networks.append(ip_network(entry.strip("[]"), strict=False))
            except ValueError:
                self._allowed_hosts.add(_parse_host_entry(entry))

    def is_allowed(self, site: urls.Site, address: str) -> bool:
        """Whether `site` is allowed at `address`, the IP address being connected to. This defeats DNS rebinding."""
        if any((name, port) in self._allowed_hosts for name in (site.name, address) for port in (site.port, None)):
            return True
        target = _unwrap_ipv4(ip_address(address))
        return _is_public(target) or any(target in network for network in self._allowed_networks)


def _parse_host_entry(entry: str) -> tuple[str, int | None]:
    """Return the hostname of an allowlist entry, and its port, or None to allow every port."""
    try:
        site, _ = urls.split_url(entry if "://" in entry else f"http://{entry}")
    except Unusable:
        raise FacemillError(f"--allow-host takes a host, an address or a network, not {entry!r}.") from None
    return site.name, site.port if f":{site.port}" in entry else None


def _unwrap_ipv4(address: IPv4Address | IPv6Address) -> IPv4Address | IPv6Address:
    """Return the IPv4 address inside an IPv4-mapped, NAT64 or 6to4 address, or else `address` itself."""
    if isinstance(address, IPv4Address):
        return address
    if any(address in network for network in _IPV4_EMBEDDING_NETWORKS):
        return IPv4Address(int(address) & 0xFFFFFFFF)
    return address.sixtofour or address


def _is_public(address: IPv4Address | IPv6Address) -> bool:
    return address.is_global and not address.is_multicast and (address.version == 4 or address in _IPV6_UNICAST)

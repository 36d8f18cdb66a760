"""Works out the address that a call came from, for the audit log."""

import re
from functools import lru_cache
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from urllib.parse import unquote

_FORWARDED_CHARS = 1000
# gRPC puts the family before an address, and some proxies put a port after it.
_ADDRESS = re.compile(r"(?:ipv[46]:)?(?:\[(.*)\](?::\d+)?|([\d.]+):\d+|(.*))", re.DOTALL)


def source_address(peer: str, forwarded_for: str, trusted_proxies: tuple[str, ...]) -> str:
    """The nearest address that is not a trusted proxy's, or "" if the peer has no IP address.

    Each proxy appends its own peer to `X-Forwarded-For`, and the caller can put anything before
    that. So the header is read from its end, and only for as long as a trusted proxy wrote it.
    """
    return _nearest(peer, forwarded_for[-_FORWARDED_CHARS:], trusted_proxies)


@lru_cache(maxsize=4096)
def _nearest(peer: str, forwarded_for: str, trusted_proxies: tuple[str, ...]) -> str:
    networks = [ip_network(it) for it in trusted_proxies]
    nearest = ""
    for hop in (unquote(peer), *reversed(forwarded_for.split(","))):
        if (address := _parsed(hop.strip())) is None:
            break
        nearest = str(address)
        if not any(address in network for network in networks):
            break
    return nearest


def _parsed(hop: str) -> IPv4Address | IPv6Address | None:
    found = _ADDRESS.fullmatch(hop)
    try:
        # An IPv6 address's zone is free text, so it is dropped.
        address = ip_address("".join(filter(None, found.groups() if found else ())).split("%")[0])
    except ValueError:
        return None
    return (address.ipv4_mapped or address) if isinstance(address, IPv6Address) else address

"""Which addresses a scraped URL may reach."""

import ipaddress
import socket

from aiohttp import ThreadedResolver
from aiohttp.abc import ResolveResult
from yarl import URL

from curbside.errors import PhotoError

_NAT64 = ipaddress.ip_network("64:ff9b::/96")
REFUSED = "refused: a private or loopback address (--allow-private permits it)"


def is_public(host: str) -> bool:
    address = ipaddress.ip_address(host)
    if isinstance(address, ipaddress.IPv6Address):
        # These forms carry an IPv4 address, which is where the connection ends up.
        inner = address.ipv4_mapped or address.sixtofour
        if address in _NAT64:
            inner = ipaddress.IPv4Address(int(address) % 2**32)
        if inner is None and (address.is_site_local or address.is_reserved):
            return False
        address = inner or address
    return address.is_global and not address.is_multicast


def check_url(url: URL, allow_private: bool) -> None:
    """Refuse other schemes, and private addresses that are written out. `PublicResolver` covers names."""
    host = url.raw_host
    if url.scheme not in ("http", "https") or not host:
        raise PhotoError("refused: not an http or https URL")
    # aiohttp takes these for addresses and skips the resolver, odd spellings such as 127.1 included.
    if not allow_private and (":" in host or host.replace(".", "").isdigit()):
        try:
            public = is_public(host)
        except ValueError:
            public = False
        if not public:
            raise PhotoError(REFUSED)


class PublicResolver(ThreadedResolver):
    """Checks the very addresses that will be connected to, so a name can't pass and then change its answer."""

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_INET
    ) -> list[ResolveResult]:
        results = await super().resolve(host, port, family)
        if not all(is_public(result["host"]) for result in results):
            raise PhotoError(REFUSED)
        return results

"""How a scraped URL is sent, and which addresses it may reach."""

import ipaddress
import re
import socket
from urllib.parse import quote, urlsplit

from aiohttp import ThreadedResolver
from aiohttp.abc import ResolveResult
from yarl import URL

from curbside.errors import PhotoError

_NAT64 = ipaddress.ip_network("64:ff9b::/96")
REFUSED = "refused: a private or loopback address (--allow-private permits it)"
# What browsers escape, and a percent sign that starts no escape.
_UNSENDABLE = r'[^!-~]|["<>]|%(?![0-9A-Fa-f]{2})'
_UNSENDABLE_IN_PATH = _UNSENDABLE + "|[`{}^]"


def request_url(address: str) -> URL:
    """Parse a URL, and escape only the characters that can't be sent as typed, such as spaces.

    `URL(address)` would also rewrite existing escapes (`%2F` to `/`), which breaks the signature of a signed URL.
    """
    parts = urlsplit(address.strip())
    origin = URL(f"{parts.scheme}://{parts.netloc}")  # normalises the host, so that the checked one is the one reached
    path, query = _escaped(parts.path, _UNSENDABLE_IN_PATH), _escaped(parts.query, _UNSENDABLE)
    target = URL.build(path=path, query_string=query, encoded=True)
    return origin.join(target) if origin.raw_host else origin


def _escaped(text: str, unsendable: str) -> str:
    # aiohttp gives the bytes of a header that aren't UTF-8 as surrogates.
    return re.sub(unsendable, lambda match: quote(match[0], errors="surrogateescape"), text)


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

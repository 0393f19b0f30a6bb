"""The rules for how a scraped URL is sent, and for which network addresses it may reach."""

import ipaddress
import re
import socket
from functools import lru_cache
from urllib.parse import quote, urlsplit

from aiohttp import ThreadedResolver
from aiohttp.abc import ResolveResult
from yarl import URL

from curbside.errors import PhotoError

PRIVATE_ADDRESS = "refused: a private or loopback address (--allow-private permits it)"
_NAT64 = ipaddress.ip_network("64:ff9b::/96")
# These match the characters that browsers escape, and a percent sign that starts no escape.
_UNSAFE_IN_QUERY = r'[^!-~]|["<>]|%(?![0-9A-Fa-f]{2})'
_UNSAFE_IN_PATH = _UNSAFE_IN_QUERY + "|[`{}^]"


def parse_url(address: str) -> URL:
    """Parse a URL, and escape only the characters that can't be sent as typed, such as spaces.

    `URL(address)` would also rewrite existing escapes (`%2F` to `/`), which breaks the signature of a signed URL.
    """
    parts = urlsplit(address.strip())
    origin = _parse_origin(parts.scheme, parts.netloc)
    path, query = _escape(parts.path, _UNSAFE_IN_PATH), _escape(parts.query, _UNSAFE_IN_QUERY)
    return origin.join(URL.build(path=path, query_string=query, encoded=True)) if origin.raw_host else origin


@lru_cache(256)
def _parse_origin(scheme: str, authority: str) -> URL:
    """Normalise the host, so that the host which is checked is the one that is reached."""
    return URL(f"{scheme}://{authority}")


def _escape(text: str, unsafe_pattern: str) -> str:
    # aiohttp represents the bytes of a header that aren't UTF-8 as surrogates.
    return re.sub(unsafe_pattern, lambda match: quote(match[0], errors="surrogateescape"), text)


def is_public(host: str) -> bool:
    """Return whether `host` is the IP address of a public machine. A malformed address is not public."""
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return False
    if isinstance(address, ipaddress.IPv6Address):
        # These forms of IPv6 address carry an IPv4 address, which is where the connection ends up.
        embedded = address.ipv4_mapped or address.sixtofour
        if address in _NAT64:
            embedded = ipaddress.IPv4Address(int(address) % 2**32)
        if embedded is None and (address.is_site_local or address.is_reserved):
            return False
        address = embedded or address
    return address.is_global and not address.is_multicast


def check_url(url: URL, allow_private: bool) -> None:
    """Raise `PhotoError` for a URL that isn't HTTP, or whose host is a private IP address.

    Host names are checked later, by `PublicResolver`.
    """
    host = url.raw_host
    if url.scheme not in ("http", "https") or not host:
        raise PhotoError("refused: not an http or https URL")
    # aiohttp skips the resolver for any host of this form, including odd spellings such as 127.1.
    is_ip_address = ":" in host or host.replace(".", "").isdigit()
    if is_ip_address and not allow_private and not is_public(host):
        raise PhotoError(PRIVATE_ADDRESS)


class PublicResolver(ThreadedResolver):
    """Resolves host names, and refuses any that has a private address.

    The connection uses the very addresses that were checked, so a name can't pass and then change its answer.
    """

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_INET
    ) -> list[ResolveResult]:
        results = await super().resolve(host, port, family)
        if not all(is_public(result["host"]) for result in results):
            raise PhotoError(PRIVATE_ADDRESS)
        return results

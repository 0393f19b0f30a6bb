"""Closing connections that never finish a request's headers, which uvicorn would keep for ever."""

import asyncio
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from curbside.web import guard


class IdleClosingProtocol(HttpToolsProtocol):
    """Closes a connection that has had no request in progress for a whole timeout. `Guard` times the bodies."""

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._watch()

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        super().connection_lost(exc)

    def _watch(self) -> None:
        request = self.cycle
        was_idle = request is None or request.response_complete

        def check() -> None:
            if was_idle and self.cycle is request:
                self.transport.close()
            else:
                self._watch()

        self._timer = asyncio.get_running_loop().call_later(guard.TIMEOUT_SECONDS, check)

"""Closing connections that never finish sending a request's headers, which uvicorn would keep open for ever."""

import asyncio
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from curbside.web import guard


class IdleClosingProtocol(HttpToolsProtocol):
    """Closes a connection that has had no request in progress for a whole timeout. `RequestGuard` times bodies."""

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._schedule_idle_check()

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        super().connection_lost(exc)

    def _schedule_idle_check(self) -> None:
        request = self.cycle
        was_idle = request is None or request.response_complete

        def close_if_still_idle() -> None:
            if was_idle and self.cycle is request:
                self.transport.close()
            else:
                self._schedule_idle_check()

        self._timer = asyncio.get_running_loop().call_later(guard.TIMEOUT_SECONDS, close_if_still_idle)

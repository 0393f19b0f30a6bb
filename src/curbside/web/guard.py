"""What every request passes first: it must be meant for this server, and come from its own page."""

import secrets
from dataclasses import dataclass

from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_HEADERS = {
    "content-security-policy": "default-src 'self'; img-src 'self' blob: data:; frame-ancestors 'none'",
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "same-origin",
    "x-content-type-options": "nosniff",
}


@dataclass(frozen=True)
class Guard:
    app: ASGIApp
    address: str  # that the server listens on
    port: int
    token: str | None  # None on loopback only
    largest_body: int

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        received = 0

        async def counted() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            if received > self.largest_body:
                raise HTTPException(413, self._too_large)
            return message

        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        await (self._own_answer(Request(scope)) or self.app)(scope, counted, with_headers)

    @property
    def _too_large(self) -> str:
        return f"The request is over {self.largest_body / 2**20:g} MiB."

    def _own_answer(self, request: Request) -> Response | None:
        host = request.headers.get("host", "").lower()
        if request.headers.get("origin") not in (None, f"http://{host}", f"https://{host}"):
            return _refusal(403, "Requests from other sites are refused.")
        if self.token is None:
            # Another site can point its own name at this machine, but its requests then carry that name.
            name = host if host.endswith("]") else host.rsplit(":", 1)[0]
            if name.strip("[]") not in ("localhost", "127.0.0.1", "::1", self.address):
                return _refusal(403, "This server answers only at localhost.")
        elif self._is_token(request.query_params.get("token", "")) and request.scope["path"] == "/":
            response = RedirectResponse(f"/?{request.url.remove_query_params('token').query}", 303)
            response.set_cookie(f"curbside-{self.port}", self.token, httponly=True, samesite="lax")
            return response
        elif not any(
            self._is_token(offered)
            for offered in (
                request.cookies.get(f"curbside-{self.port}", ""),
                request.headers.get("authorization", "").removeprefix("Bearer "),
            )
        ):
            return _refusal(401, "Open the address that Curbside printed, or send its token as a Bearer token.")
        length = request.headers.get("content-length", "")
        return _refusal(413, self._too_large) if length.isdigit() and int(length) > self.largest_body else None

    def _is_token(self, offered: str) -> bool:
        return secrets.compare_digest(offered.encode(), (self.token or "").encode())


def _refusal(status: int, reason: str) -> Response:
    return JSONResponse({"detail": reason}, status)

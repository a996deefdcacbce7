"""Who may call the server. It is decided before a request's body is read."""

from contextlib import suppress
from ipaddress import ip_address
from secrets import compare_digest
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

TOKEN_VARIABLE = "RECBOLE_DANCER_TOKEN"


def is_loopback(host: str | None) -> bool:
    with suppress(ValueError):
        return host == "localhost" or ip_address(host or "").is_loopback
    return False


class Guard:
    """With a token, a POST must bear it. Without one, a request must be addressed to loopback."""

    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app, self._token = app, token.encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = (
            self._refusal(scope["method"], Headers(scope=scope))
            if scope["type"] == "http"
            else None
        )
        await (refusal or self._app)(scope, receive, send)

    def _refusal(self, method: str, headers: Headers) -> JSONResponse | None:
        # A web page can reach loopback under its own name, or by a form that sends no JSON.
        if not self._token and not is_loopback(_host_in(headers)):
            problem = f"Address the server as localhost, or start it with {TOKEN_VARIABLE} set."
            return JSONResponse({"detail": problem}, 403)
        if method != "POST":
            return None
        scheme, _, given = headers.get("authorization", "").partition(" ")
        is_right = scheme.lower() == "bearer" and compare_digest(
            given.encode("latin-1"), self._token
        )
        if self._token and not is_right:
            problem = "Send the server's token in the header Authorization: Bearer TOKEN."
            return JSONResponse({"detail": problem}, 401, {"WWW-Authenticate": "Bearer"})
        if not headers.get("content-type", "").lower().startswith("application/json"):
            return JSONResponse({"detail": "Send the header Content-Type: application/json."}, 415)
        return None


def _host_in(headers: Headers) -> str | None:
    with suppress(ValueError):
        return urlsplit("//" + headers.get("host", "")).hostname
    return None

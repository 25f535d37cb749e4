"""Who may use the page: checks of each request's Host, Origin and token."""

from __future__ import annotations

import hmac
import ipaddress
import socket
from urllib.parse import urlsplit

import bottle

HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


def is_loopback(host: str) -> bool:
    address = _address(host)
    return address.is_loopback if address else host == "localhost"


class Guard:
    """Run before each request to a server that listens on `host`. A `token` is asked of every one."""

    def __init__(self, host: str, token: str | None) -> None:
        self._host, self._token = host.lower(), token

    def __call__(self) -> None:
        headers = bottle.request.headers
        host = headers.get("Host", "")
        if not self._is_own(host):
            bottle.abort(403, "This page does not answer to that host name. Open it by its IP address.")
        if headers.get("Origin", f"http://{host}") != f"http://{host}":
            bottle.abort(403, "Requests from other sites are refused.")
        if bottle.request.path != "/" and headers.get("Sec-Fetch-Site") in ("cross-site", "same-site"):
            bottle.abort(403, "Requests from other sites are refused.")
        if self._token:
            self._check_token(self._token)

    def admit(self, reply: bottle.HTTPResponse) -> None:
        """Lets the browser, which has shown the token, send it by itself from now on."""
        if self._token:
            reply.set_cookie(_cookie(), self._token, path="/", httponly=True, samesite="lax")

    def _is_own(self, host: str) -> bool:
        """A foreign name that resolves here is DNS rebinding. Any port will do: a tunnel changes it."""
        try:
            name = urlsplit(f"//{host}").hostname or ""
        except ValueError:
            return False
        if is_loopback(name) or is_loopback(self._host):
            return is_loopback(name)
        machine = socket.gethostname().lower()
        return _address(name) is not None or name in (self._host, machine, f"{machine}.local")

    def _check_token(self, token: str) -> None:
        given = bottle.request.query.getunicode("token") or bottle.request.get_cookie(_cookie(), "")
        if not hmac.compare_digest(given.encode(), token.encode()):
            bottle.abort(403, "This page needs its token. Open the address that `vidmill tune` printed.")


def _cookie() -> str:
    """Cookies ignore ports, so each server on a machine names its own."""
    return f"vidmill-{bottle.request.environ['SERVER_PORT']}"


def _address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None

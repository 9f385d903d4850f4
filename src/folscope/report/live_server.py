"""The HTTP side of the live page. It holds no path to the watched folder: it serves only what `LiveSite` drew."""

import json
import re
import secrets
import socketserver
import sys
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from typing import TYPE_CHECKING
from urllib.parse import unquote

from folscope.errors import InputError

if TYPE_CHECKING:
    from folscope.report.live_site import LiveSite

LOOPBACK = "127.0.0.1"
# Against DNS rebinding only the name matters. The port may be that of an SSH tunnel.
_LOCAL_HOST = re.compile(r"(localhost|127\.0\.0\.1|\[::1\])(:\d{1,5})?", re.IGNORECASE)
_TYPES = {"svg": "image/svg+xml", "pdf": "application/pdf", "csv": "text/csv; charset=utf-8"}


class LiveServer(socketserver.ThreadingTCPServer):
    """A server on the loopback interface that answers only requests whose path begins with its random token.

    Every user of the machine can connect to the port, so the token is what keeps a private run private.
    `HTTPServer` is not the base, because it looks up this machine's name as it binds.
    """

    site: "LiveSite"
    daemon_threads = True
    allow_reuse_address = sys.platform != "win32"  # there it would let two servers share a port

    def __init__(self, port: int) -> None:
        self.token = secrets.token_hex(16)
        try:
            super().__init__((LOOPBACK, port), _Handler)
        except OSError as error:
            raise InputError(f"--port {port}: {error.strerror}. Choose another, or 0 for any free port.") from None

    @property
    def url(self) -> str:
        return f"http://{LOOPBACK}:{self.server_address[1]}/{self.token}/"


class _Handler(BaseHTTPRequestHandler):
    server: LiveServer
    timeout = 30

    def handle(self) -> None:
        with suppress(ConnectionError):  # the tab was closed
            super().handle()

    def do_GET(self) -> None:
        hosts = self.headers.get_all("Host", [])
        token, slash, name = unquote(self.path.partition("?")[0]).removeprefix("/").partition("/")
        site = self.server.site
        if len(hosts) != 1 or not _LOCAL_HOST.fullmatch(hosts[0]):
            self.send_error(HTTPStatus.FORBIDDEN, explain="Open this page as localhost or 127.0.0.1")
        elif not (slash and secrets.compare_digest(token.encode(), self.server.token.encode())):
            self.send_error(HTTPStatus.FORBIDDEN, explain="Open the whole address that folscope printed")
        elif name in ("", "report.html"):
            self._send(site.page().encode(), "text/html; charset=utf-8")
        elif name == "state":
            self._send(json.dumps(site.state()).encode(), "application/json")
        elif (data := site.download(name)) is not None:
            self._send(data, _TYPES.get(name.rpartition(".")[2], "application/octet-stream"))
        else:
            self.send_error(HTTPStatus.NOT_FOUND)

    def _send(self, data: bytes, content_type: str) -> None:
        self.send_response(HTTPStatus.OK)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(data)))
        self.send_header("Cache-Control", "no-store")
        self.send_header("X-Content-Type-Options", "nosniff")
        self.send_header("Referrer-Policy", "no-referrer")  # the address holds the token
        self.send_header("X-Frame-Options", "DENY")
        self.send_header("Cross-Origin-Resource-Policy", "same-origin")
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_: object, **__: object) -> None:
        """Log nothing, since the terminal belongs to the progress bar."""

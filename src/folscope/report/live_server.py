"""The HTTP side of the live page. It holds no path to the watched folder: it serves only what `LiveSite` drew."""

import json
import re
import secrets
import socketserver
import sys
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from urllib.parse import unquote

from folscope.errors import InputError
from folscope.report.live_site import LiveSite

LOOPBACK = "127.0.0.1"
# Against DNS rebinding only the name matters. The port may be that of an SSH tunnel.
_LOCAL_HOST = re.compile(r"(localhost|127\.0\.0\.1|\[::1\])(:\d{1,5})?", re.IGNORECASE)
_TYPES = {"html": "text/html; charset=utf-8", "json": "application/json", "csv": "text/csv; charset=utf-8"}


class LiveServer(socketserver.ThreadingTCPServer):
    """A server on the loopback interface that answers only requests whose path begins with its random token.

    Every user of the machine can connect to the port, so the token is what keeps a private run private.
    `HTTPServer` is not the base, because it looks up this machine's name as it binds.
    """

    site: LiveSite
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

    def _name(self) -> str | None:
        """Return what a request asks for, after its token. Refuse one that lacks the token, and return None."""
        hosts = self.headers.get_all("Host", [])
        token, slash, name = unquote(self.path.partition("?")[0]).removeprefix("/").partition("/")
        if len(hosts) != 1 or not _LOCAL_HOST.fullmatch(hosts[0]):
            self.send_error(HTTPStatus.FORBIDDEN, explain="Open this page as localhost or 127.0.0.1")
        elif not (slash and secrets.compare_digest(token.encode(), self.server.token.encode())):
            self.send_error(HTTPStatus.FORBIDDEN, explain="Open the whole address that folscope printed")
        else:
            return name
        return None

    def do_GET(self) -> None:
        site = self.server.site
        if (name := self._name()) is None:
            return
        if name in ("", "report.html"):
            self._send(site.page().encode(), "html")
        elif name == "state":
            self._send(json.dumps(site.state()).encode(), "json")
        elif (data := site.download(name)) is not None:
            self._send(data, name.rpartition(".")[2])
        else:
            self.send_error(HTTPStatus.NOT_FOUND)

    def do_POST(self) -> None:
        if (name := self._name()) is None:
            return
        length = self.headers.get("Content-Length", "")
        if name != "try":
            return self.send_error(HTTPStatus.NOT_FOUND)
        if not re.fullmatch(r"[0-9]{1,4}", length):  # under 10 kB
            return self.send_error(HTTPStatus.REQUEST_ENTITY_TOO_LARGE)
        try:
            asked = json.loads(self.rfile.read(int(length)))
            question = [asked.get(key) for key in ("run", "command", "text", "step")]
        except (ValueError, AttributeError, RecursionError):
            return self.send_error(HTTPStatus.BAD_REQUEST)
        try:
            reply = {"attempt": self.server.site.attempt(*question)}
        except InputError as error:
            reply = {"error": str(error)}
        self._send(json.dumps(reply).encode(), "json")

    def _send(self, data: bytes, form: str) -> None:
        self.send_response(HTTPStatus.OK)
        self.send_header("Content-Type", _TYPES.get(form, "application/octet-stream"))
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

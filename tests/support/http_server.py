"""A loopback HTTP server whose responses a test defines, and a stubbed resolver."""

import socket
import subprocess
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread


class RequestHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def handle_request(self):
        self.body = self.rfile.read(int(self.headers.get("content-length", 0)))
        self.server.requests.append(self)
        self.close_connection = True
        with suppress(OSError):  # The client has disconnected.
            self.server.respond(self)

    do_DELETE = do_GET = do_HEAD = do_POST = do_PUT = handle_request  # noqa: N815

    def send(self, status, body=b"", headers=None):
        self.send_response(status)
        defaults = {"content-length": len(body), "connection": "close"}
        for name, value in (defaults | (headers or {})).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextmanager
def serve_http(respond, ssl_context=None):
    """Call `respond(request)` for each request. The server has `url` and `requests`."""
    with ThreadingHTTPServer(("127.0.0.1", 0), RequestHandler) as server:
        if ssl_context:
            server.socket = ssl_context.wrap_socket(server.socket, server_side=True)
        server.respond, server.requests = respond, []
        server.url = f"http://127.0.0.1:{server.server_port}"
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def stub_resolver(monkeypatch, addresses_by_host):
    """Resolve only these names and 127.0.0.x. Returns the list of the names that were looked up."""
    lookups, getaddrinfo = [], socket.getaddrinfo

    def resolve(host, *arguments, **keywords):
        if host in addresses_by_host:
            lookups.append(host)
            return [(0, 0, 0, "", (address, 0)) for address in addresses_by_host[host]]
        assert host.startswith("127.0.0."), f"the test would connect to {host}"
        return getaddrinfo(host, *arguments, **keywords)

    monkeypatch.setattr(socket, "getaddrinfo", resolve)
    return lookups


def create_certificate(directory, alternative_name):
    """Write a self-signed certificate and its key, and return their paths."""
    certificate, key = f"{directory}/certificate.pem", f"{directory}/key.pem"
    command = "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=test"
    options = ["-addext", f"subjectAltName={alternative_name}", "-out", certificate, "-keyout", key]
    subprocess.run([*command.split(), *options], check=True)
    return certificate, key

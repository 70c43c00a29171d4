"""A server that answers like a Docker daemon, notes the containers that it is asked for, and starts none."""

import json
import os
import re
import tempfile
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingUnixStreamServer


class Handler(BaseHTTPRequestHandler):
    def answer(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        path = re.sub(r"^/v[\d.]+|\?.*", "", self.path)
        self.server.requests.append(path)
        status, reply = 200, self.server.answers.get(path, {})
        if path == "/containers/create":
            self.server.created.append(json.loads(body))
            status = 500
        content = json.dumps(reply).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = answer

    def log_message(self, *_):
        """Log nothing."""


@contextmanager
def fake_docker(info=None, kernel=None, failure="no runtime"):
    """Yield the server. Its `env` names it, and `requests` and `created` say what it was asked."""
    with (
        tempfile.TemporaryDirectory(dir="/tmp") as folder,
        ThreadingUnixStreamServer(f"{folder}/socket", Handler) as server,
    ):
        version = {"ApiVersion": "1.43", "Version": "24.0", "KernelVersion": kernel or os.uname().release}
        server.answers = {
            "/version": version,
            "/info": info or {},
            "/containers/json": [],
            "/images/json": [{"Id": "sha256:0"}],
            "/containers/create": {"message": failure},
        }
        server.env, server.requests, server.created = {"DOCKER_HOST": f"unix://{folder}/socket"}, [], []
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()

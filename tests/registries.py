"""An image registry on loopback, and a front for it that asks for a login."""

import base64
import gzip
import re
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import requests
from roots import tar_bytes
from support import write_files


class Registry:
    def __init__(self, program, folder, root):
        self.program, self.folder, self.root = program, folder, gzip.compress(tar_bytes(root), 1)
        (folder / "blobs").mkdir(parents=True)
        command = [program, "registry", "serve", "--address", "127.0.0.1:0", "--disk", folder / "blobs"]
        self.server = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
        port = next(found for line in self.server.stderr if (found := re.search(r"port (\d+)", line)))
        threading.Thread(target=self.server.stderr.read, daemon=True).start()
        self.host = f"127.0.0.1:{port[1]}"

    def crane(self, *arguments):
        done = subprocess.run([self.program, *arguments], capture_output=True, text=True, timeout=120)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def push(self, name, *layers, platform="linux/amd64"):
        """Push the small system with these layers on top, and return the image's digest."""
        image, options = f"{self.host}/{name}", []
        for number, layer in enumerate((self.root, *layers)):
            content = layer if isinstance(layer, bytes) else tar_bytes(layer)
            options += ["-f", write_files(self.folder, {f"{number}.tar": content}) / f"{number}.tar"]
        self.crane("append", "--oci-empty-base", *options, "-t", image)
        settings = ["-e", "OWN=a=b c", "-e", "PATH=/own/bin", "-e", "NVIDIA_VISIBLE_DEVICES=all"]
        return self.crane("mutate", f"--set-platform={platform}", *settings, image).partition("@")[2]

    def stop(self):
        self.server.kill()
        self.server.wait()


@contextmanager
def behind_a_login(registry, statuses):
    """Yield the address of a front that gives each `user:password` its status, and 401 to anyone else."""

    class Front(BaseHTTPRequestHandler):
        def do_GET(self):
            login = base64.b64decode(self.headers.get("Authorization", "").removeprefix("Basic ")).decode()
            answer = requests.get(f"http://{registry.host}{self.path}", timeout=60)
            body = answer.content if statuses.get(login) == 200 else b""
            self.send_response(statuses.get(login, 401))
            self.send_header("WWW-Authenticate", 'Basic realm="tests"')
            self.send_header("Content-Type", answer.headers.get("Content-Type", "text/plain"))
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    with ThreadingHTTPServer(("127.0.0.1", 0), Front) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()

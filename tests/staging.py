"""Registries on this host, in which a test can publish a version again."""

import base64
import hashlib
import http.server
import pwd
import threading
import zipfile
from contextlib import contextmanager
from functools import partial
from os import getuid
from pathlib import Path

from support import hwmatrix, python, shell, write_files, write_project

SHOWS_WORD = python("import mine; print(mine.WORD)", frameworks="mine")


def sha256(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


def pip_project(folder, pip, framework="mine", scenario=SHOWS_WORD, **axes):
    return write_project(folder, {"s": scenario}, {"mine": {"pip": pip}}, framework=framework, **axes)


def jvm_project(folder, recipe, framework="mine"):
    scenario = shell("echo $CLASSPATH", frameworks="mine")
    return write_project(folder, {"s": scenario}, {"mine": recipe}, framework=framework, jdk=8)


def rerun(folder, **env):
    """Run with stored results, and return the only cell."""
    return hwmatrix("run", "--engine", "sandbox", cwd=folder, env=env).cell("s")


@contextmanager
def serving(folder, login=None, on_request=lambda: None, refusal=401):
    """Serve a folder, and yield its URL. A folder's listing is an index page that gives no hashes."""

    class Handler(http.server.SimpleHTTPRequestHandler):
        def send_head(self):
            on_request()
            if (
                login
                and self.headers["Authorization"] != f"Basic {base64.b64encode(login.encode()).decode()}"
            ):
                self.send_response(refusal)
                self.send_header("WWW-Authenticate", 'Basic realm="staging"')
                self.send_header("Content-Length", "0")
                return self.end_headers()
            return super().send_head()

        def log_message(self, *arguments):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield f"http://{f'{login}@' if login else ''}127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def make_jar(path, *members, word=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path, "w") as jar:
        for member in members or ["word.txt"]:
            jar.writestr(zipfile.ZipInfo(member), word or path.name)
    return path


def publish_jar(repository, artifact, version="1.0", word="", pom=""):
    """Publish an artifact of the group `staged.example`. `pom` is added to its POM."""
    folder = repository / "staged" / "example" / artifact / version
    jar = make_jar(folder / f"{artifact}-{version}.jar", word=word)
    names = (
        f"<groupId>staged.example</groupId><artifactId>{artifact}</artifactId><version>{version}</version>"
    )
    jar.with_suffix(".pom").write_text(f"<project><modelVersion>4.0.0</modelVersion>{names}{pom}</project>")
    for file in (jar, jar.with_suffix(".pom")):
        write_files(folder, {f"{file.name}.sha1": hashlib.sha1(file.read_bytes()).hexdigest()})
    return jar


def own_maven_repository(folder):
    """Make a local repository that borrows the plugins of the user's own, so that none is fetched again."""
    folder.mkdir()
    for group in Path(pwd.getpwuid(getuid()).pw_dir, ".m2", "repository").glob("*"):
        (folder / group.name).symlink_to(group)
    return folder

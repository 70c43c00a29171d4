"""Regenerate tests/logs by crashing programs. `--help` lists the arguments.

It needs gcc, g++, rustc, go, node, gdb, musl's loader, JDK 17, leave to read dmesg and to make a mount
namespace, and an x86-64 host without AVX-512. A log's folder is the kind that it was made to show.
Those named written-* follow a format that cannot be had here, and this script leaves them alone.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
from fnmatch import fnmatch
from pathlib import Path

HERE = Path(__file__).parent
LOGS = HERE.parent / "tests" / "logs"
MAX_LINE, MAX_LINES = 400, 70
ROUTINE = re.compile("Debug: (Loading|Locking|Extracting|Creating|Found|Deleting)")


def shorten(text: str) -> str:
    """Keep the header and the instructions of an hs_err file, and both ends of any other log."""
    if "Instructions: (pc" in text:
        sections = re.split(r"\n\n+", text)
        text = "\n\n".join(s for n, s in enumerate(sections) if n == 0 or s.startswith(("Instr", "siginfo")))
    lines = [line[:MAX_LINE] for line in text.splitlines() if not ROUTINE.match(line)]
    if len(lines) > MAX_LINES:
        lines[MAX_LINES - 20 : -20] = []
    return "\n".join(lines) + "\n"


def save(name: str, text: str, paths: dict[str, str]) -> None:
    for path, neutral in paths.items():
        text = text.replace(path, neutral)
    (LOGS / name).parent.mkdir(parents=True, exist_ok=True)
    (LOGS / f"{name}.log").write_text(shorten(text), encoding="utf-8")


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--qemu", required=True, help="a folder with qemu-x86_64")
    parser.add_argument("--cudart", required=True, help="libcudart.so.12, with no driver in its reach")
    parser.add_argument("--jdk8", required=True, help="the home of a JDK 8")
    parser.add_argument("--debian13", required=True, help="the root of a Debian 13, for its glibc 2.41")
    parser.add_argument("--only", nargs="+", default=["*"], metavar="GLOB", help="the logs to make")
    parser.add_argument("reports", nargs="*", help="output folders of `hwmatrix run`, for scenarios' logs")
    options = parser.parse_args()
    qemu = options.qemu
    recipes = tomllib.loads((HERE / "crashes" / "crashes.toml").read_text(encoding="utf-8"))
    with tempfile.TemporaryDirectory() as scratch:
        shutil.copytree(HERE / "crashes", scratch, dirs_exist_ok=True)
        java_home = Path(shutil.which("javac") or "").resolve().parent.parent
        paths = {
            scratch: "/app",
            sys.prefix: "/venv",
            sys.base_prefix: "/usr",
            str(java_home): "/jdk",
            qemu: "/qemu",
            options.jdk8: "/jdk8",
            options.debian13: "",
        }
        rust = subprocess.check_output(["rustc", "--print", "sysroot"], text=True, timeout=60).strip()
        folders = [f"{rust}/bin", str(Path(sys.executable).parent), qemu, str(java_home / "bin"), os.defpath]
        folders.append(str(Path(shutil.which("go") or "").parent))
        env = {"PATH": ":".join(folders), "JAVA_HOME": str(java_home), "LANG": "C.UTF-8"}
        env |= {"CUDART": options.cudart, "JDK8": options.jdk8, "DEBIAN13": options.debian13}
        env |= {"GOCACHE": f"{scratch}/go-cache"}

        def run(script: str) -> subprocess.CompletedProcess[str]:
            command = ["bash", "-c", f"ulimit -c 0; exec 2>&1; {script}\nexit $?"]
            return subprocess.run(command, cwd=scratch, env=env, capture_output=True, text=True, timeout=600)

        if (built := run(recipes["build"])).returncode:
            sys.exit(built.stdout)
        for name, script in recipes["logs"].items():
            if any(fnmatch(name, glob) for glob in options.only):
                save(name, run(script).stdout, paths)
    for name, pattern in recipes["cells"].items():
        for found in [path for folder in options.reports for path in Path(folder, "cells").glob(pattern)][:1]:
            save(name, found.read_text(encoding="utf-8"), {})


if __name__ == "__main__":
    main()

"""The hatch hook that compiles src/hwmatrix/native, so that users need no compiler.

The helpers run inside cells, never on the host's own system, so the wheel stays `py3-none-any`.
"""

import subprocess
import sys
from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

HELPERS = {
    "supervisor": ("x86_64-linux-musl", ["supervisor.c", "mask.c", "tasks.c"]),
    "probe-x86_64": ("x86_64-linux-musl", ["probe_x86_64.c"]),
    "system-probe-x86_64": ("x86_64-linux-gnu.2.17", ["system_probe.c", "-ldl"]),
}


class NativeHelpers(BuildHookInterface):
    def initialize(self, version: str, build_data: dict) -> None:
        sources = Path(self.root, "src", "hwmatrix", "native")
        (sources / "bin").mkdir(exist_ok=True)
        for name, (target, inputs) in HELPERS.items():
            flags = ["-target", target, "-mcpu=baseline", "-Os", "-s", "-Wall", "-Werror"]
            command = [sys.executable, "-m", "ziglang", "cc", *flags, "-o", f"bin/{name}", *inputs]
            subprocess.run(command, cwd=sources, check=True, timeout=900)

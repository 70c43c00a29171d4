"""The hatch hook that compiles src/hwmatrix/masks/c, so that users need no compiler.

The helpers run inside cells, never on the host's own system, so the wheel stays `py3-none-any`.
"""

import hashlib
import subprocess
import sys
from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

# Without its runtime library, which these do not need, zig is ready for a target in a second.
DYNAMIC = ["system_probe.c", "-ldl", "-rtlib=none"]
NO_LIBC = ["-nostdlib", "-rtlib=none", "-static"]
QEMU_MASK = ["mask.c", "foreign.c", "qemu_crash.c"]
RECORD = ["record.c", "loads.c", "handlers.c", "site.c", "qemu_log.c"]
SCAN = ["decode.c", "file.c", "image.c", "unwind.c", "references.c", "reach.c", "scan.c"]
NATIVE_MASK = [
    *("native.c", "program.c", "calls.c", "signals.c", "inject.c", "space.c", "pages.c", "library.c"),
    *("guarded.c", "translate.c", "jvm.c", "cpuid.c", "stat_file.c"),
]
# Only the compiler proper is asked for speed, since zig would build a second C library for a plain -O2.
FAST = ["-Xclang", "-O2"]
SUPERVISOR = [
    "supervisor.c",
    "stops.c",
    "tasks.c",
    "quirks.c",
    *RECORD,
    *QEMU_MASK,
    *SCAN,
    *NATIVE_MASK,
    *FAST,
]
HELPERS = {
    "supervisor": ("x86_64-linux-musl", SUPERVISOR),
    "noexec": ("x86_64-linux-musl", ["noexec.c"]),
    "probe-x86_64": ("x86_64-linux-musl", ["probe_x86_64.c", "quirk_probe.c"]),
    "probe-aarch64": ("aarch64-linux-none", ["probe_aarch64.c", "quirk_probe.c", *NO_LIBC]),
    "system-probe-x86_64": ("x86_64-linux-gnu.2.17", DYNAMIC),
    "system-probe-aarch64": ("aarch64-linux-gnu.2.17", DYNAMIC),
    "system-probe-musl-x86_64": ("x86_64-linux-musl", [*DYNAMIC, "-dynamic"]),
    "system-probe-musl-aarch64": ("aarch64-linux-musl", [*DYNAMIC, "-dynamic"]),
}


class NativeHelpers(BuildHookInterface):
    def initialize(self, version: str, build_data: dict) -> None:
        folder = Path(self.root, "src", "hwmatrix", "masks", "c")
        sources = [Path(__file__), *sorted(folder.glob("*.[ch]"))]
        wanted = hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()
        stamp = folder / "bin" / "built-from"
        if stamp.exists() and stamp.read_text() == wanted:
            return
        stamp.parent.mkdir(exist_ok=True)
        for name, (target, inputs) in HELPERS.items():
            flags = ["-target", target, "-mcpu=baseline", "-Os", "-s", "-Wall", "-Werror"]
            command = [sys.executable, "-m", "ziglang", "cc", *flags, "-o", f"bin/{name}", *inputs]
            subprocess.run(command, cwd=folder, check=True, timeout=900)
        stamp.write_text(wanted)

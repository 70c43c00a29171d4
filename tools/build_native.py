"""The hatch hook that compiles the C in src/hwmatrix, so that users need no compiler.

The helpers run only where cells do, and need nothing of the host's system, so the wheel stays `py3-none-any`.
"""

import hashlib
import subprocess
import sys
from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

# Without its runtime library, which these do not need, zig is ready for a target in a second.
DYNAMIC = ["probes/system_probe.c", "-ldl", "-rtlib=none"]
NO_LIBC = ["-nostdlib", "-rtlib=none", "-static"]
# Only the compiler proper is asked for speed, since zig would build a second C library for a plain -O2.
FAST = ["-Xclang", "-O2"]
FOLDER = Path(__file__).parent.parent / "src" / "hwmatrix" / "masks" / "c"
SUPERVISOR = [
    str(path.relative_to(FOLDER))
    for part in ("supervisor", "native")
    for path in sorted(FOLDER.glob(f"{part}/*.c"))
    if path.name != "noexec.c"
]
ON_ARM = [name for name in SUPERVISOR if name.startswith("supervisor/") and "qemu" not in name]
KERNELS = [
    *(str(path.relative_to(FOLDER)) for path in sorted(FOLDER.glob("kernels/*.c"))),
    *(f"native/{name}.c" for name in ("decode", "functions", "unwind", "go", "image")),
    *("supervisor/file.c", "supervisor/elf.c"),
]
QUIRK_PROBE = "probes/quirk_probe.c"
HELPERS = {
    "supervisor": ("x86_64-linux-musl", [*SUPERVISOR, *FAST]),
    "supervisor-aarch64": ("aarch64-linux-musl", [*ON_ARM, *FAST]),
    "kernels": ("x86_64-linux-musl", [*KERNELS, *FAST]),
    "noexec": ("x86_64-linux-musl", ["supervisor/noexec.c"]),
    "boot": ("x86_64-linux-musl", ["guest/boot.c", "guest/port.c"]),
    "init-aarch64": ("aarch64-linux-musl", ["guest/init.c", "guest/files.c", "guest/port.c"]),
    "probe-x86_64": ("x86_64-linux-musl", ["probes/probe_x86_64.c", QUIRK_PROBE]),
    "probe-aarch64": ("aarch64-linux-none", ["probes/probe_aarch64.c", QUIRK_PROBE, *NO_LIBC]),
    "system-probe-x86_64": ("x86_64-linux-gnu.2.17", DYNAMIC),
    "system-probe-aarch64": ("aarch64-linux-gnu.2.17", DYNAMIC),
    "system-probe-musl-x86_64": ("x86_64-linux-musl", [*DYNAMIC, "-dynamic"]),
    "system-probe-musl-aarch64": ("aarch64-linux-musl", [*DYNAMIC, "-dynamic"]),
}
RUNTIMES_FOLDER = FOLDER.parent.parent / "runtimes" / "c"
BRIDGE = ["musl_bridge.c", "-shared", "-dynamic", "-fPIC", "-fno-builtin", "-funwind-tables", "-rtlib=none"]
BRIDGES = {f"musl-bridge-{arch}": (f"{arch}-linux-musl", BRIDGE) for arch in ("x86_64", "aarch64")}
DRIVER = [str(path.relative_to(RUNTIMES_FOLDER)) for path in sorted(RUNTIMES_FOLDER.glob("driver/*.c"))]
DRIVERS = {f"test-driver-{arch}": (f"{arch}-linux-musl", DRIVER) for arch in ("x86_64", "aarch64")}


class NativeHelpers(BuildHookInterface):
    def initialize(self, version: str, build_data: dict) -> None:
        compile_folder(FOLDER, HELPERS)
        compile_folder(RUNTIMES_FOLDER, BRIDGES | DRIVERS)


def compile_folder(folder: Path, outputs: dict[str, tuple[str, list[str]]]) -> None:
    """Compile each output into the folder's `bin`, unless that was built from the present sources."""
    sources = [Path(__file__), *sorted(folder.rglob("*.[ch]"))]
    wanted = hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()
    stamp = folder / "bin" / "built-from"
    if stamp.exists() and stamp.read_text() == wanted:
        return
    stamp.parent.mkdir(exist_ok=True)
    for name, (target, inputs) in outputs.items():
        flags = ["-target", target, "-mcpu=baseline", "-Os", "-s", "-Wall", "-Werror"]
        command = [sys.executable, "-m", "ziglang", "cc", *flags, "-o", f"bin/{name}", *inputs]
        subprocess.run(command, cwd=folder, check=True, timeout=900)
    stamp.write_text(wanted)

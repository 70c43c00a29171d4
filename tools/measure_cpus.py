"""Regenerate src/hwmatrix/isa/*/models.json by asking QEMU what each model provides.

    python tools/measure_cpus.py FOLDER_WITH_QEMU

`plan` needs this table before anything is downloaded, and each cell's proof is held against it.
"""

import json
import re
import struct
import subprocess
import sys
from pathlib import Path

from hwmatrix.isa.aarch64.arch import ARM_FEATURES
from hwmatrix.isa.probe import read_probe
from hwmatrix.isa.x86_64.features import NEEDLESS, X86_FEATURES, decode_cpuid, qemu_spelling

PACKAGE = Path(__file__).parent.parent / "src" / "hwmatrix"


def qemu(arch: str, *arguments: str) -> subprocess.CompletedProcess[str]:
    command = [f"{sys.argv[1]}/qemu-{arch}", *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)


def probe_model(arch: str, model: str) -> subprocess.CompletedProcess[str]:
    return qemu(arch, "-cpu", model, str(PACKAGE / "masks" / "c" / "bin" / f"probe-{arch}"))


def measure_arm(model: str) -> str | None:
    features = read_probe(probe_model("aarch64", model).stdout).features
    return None if model == "max" else " ".join(name for name in ARM_FEATURES if name in features)


def measure_x86(model: str) -> dict[str, object] | None:
    probe = probe_model("x86_64", model)
    if probe.returncode:
        return None  # A 32-bit model.
    rows = [[int(n, 16) for n in line.split()] for line in re.findall(r"^cpuid (.*)", probe.stdout, re.M)]
    leaves = {(leaf, subleaf): registers for leaf, subleaf, *registers in rows}
    provided = decode_cpuid(leaves)
    refused = re.findall(r"requested feature: \S+\.([\w-]+) \[bit", probe.stderr)
    _, ebx, ecx, edx = leaves[0, 0]
    signature = leaves[1, 0][0]
    return {
        "vendor": struct.pack("<3I", ebx, edx, ecx).decode(),
        "brand": re.findall(r"^brand (.*)", probe.stdout, re.M)[0].strip(),
        "family": (signature >> 8 & 0xF) + (signature >> 20 & 0xFF),
        "model": (signature >> 4 & 0xF) + (signature >> 12 & 0xF0),
        "stepping": signature & 0xF,
        "provided": " ".join(name for name in X86_FEATURES if name in provided),
        "missing": " ".join(n for n in X86_FEATURES if qemu_spelling(n) in refused and n not in NEEDLESS),
    }


for arch, measure in (("x86_64", measure_x86), ("aarch64", measure_arm)):
    listing = qemu(arch, "-cpu", "help").stdout.split("Recognized")[0]
    models = {name: measure(name) for name in re.findall(r"^  (\S+)", listing, re.M)}
    lines = [f"{json.dumps(name)}: {json.dumps(model)}" for name, model in models.items() if model]
    (PACKAGE / "isa" / arch / "models.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")

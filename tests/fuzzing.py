"""Builds the C's readers with sanitizers, and makes seeds for them. Run as a program, it fuzzes them.

    ./dev fuzz [MINUTES]

An input that fails is left in tests/fuzz/findings, where test_native_decoder.py replays it from then on.
"""

import io
import os
import struct
import subprocess
import sys
from pathlib import Path

from elftools.elf.elffile import ELFFile

from hwmatrix.isa.cpu import parse_cpu
from hwmatrix.isa.x86_64.feature_table import feature_table
from hwmatrix.masks.native.instructions import instruction_table

FUZZ = Path(__file__).resolve().parent / "fuzz"
SOURCES = FUZZ.parent.parent / "src" / "hwmatrix" / "masks" / "c"
SHARES = {"elf": 0.35, "kernels": 0.25, "translate": 0.2, "unwind": 0.1, "decode": 0.05, "text": 0.05}
"""The targets of fuzz/targets.c, and the share of the time that each gets."""
WINDOW = 4 * 4096 + 15
"""The most code that the translator is given."""
LINKINGS = [
    ["-pie"],
    ["-no-pie", "-fno-pie", "-Wl,-z,norelro,-z,noseparate-code"],
    ["-shared", "-Wl,-z,norelro,-z,noseparate-code,-z,pack-relative-relocs"],
    ["-pie", "-Wl,-z,norelro,-z,noseparate-code,--no-eh-frame-hdr"],
]
TEXTS = [
    b"#! /bin/sh -e \t\necho",
    b"target_mmap start=0x4000 len=0x1000 prot=0x3 flags=0x12 fd=3 offset=0x2000\n"
    b"target_mprotect start=0x4000 len=0x1000 prot=0x1\ntarget_munmap start=0x4000 len=0x1000\n",
    b"user_queue_signal env=0x5000 signal 4\nuser_handle_signal env=0x5000 signal 4\n"
    b"user_setup_rt_frame env=0x5000 frame_addr=0x7000\nuser_handle_signal env=0x5000 signal 11\n",
]


def build(folder, compiler, *driver):
    """Compile the targets with all of the supervisor but its `main`. `driver` supplies another."""
    sources = [*SOURCES.glob("supervisor/*.c"), *SOURCES.glob("native/*.c"), *SOURCES.glob("kernels/*.c")]
    sources = sorted(path for path in sources if path.name not in ("supervisor.c", "noexec.c", "main.c"))
    flags = ["-O1", "-g", "-fsanitize=address,undefined", "-fno-sanitize-recover=all", "-pthread"]
    flags.append("-no-pie")  # Some kernels would load it where an older AddressSanitizer wants its heap.
    inputs = [f"-I{SOURCES}", *driver, FUZZ / "targets.c", *sources]
    subprocess.run([compiler, *flags, "-o", folder / "targets", *inputs], check=True, timeout=600)
    return folder / "targets"


def replay(program, target, inputs, model="Nehalem"):
    """Run a program that was built with fuzz/replay.c. Return the numbers that it printed for each input."""
    stream = b"".join(struct.pack("<I", len(content)) + content for content in inputs)
    env = environment(program.parent, target, model)
    done = subprocess.run([program], input=stream, env=env, capture_output=True, timeout=300)
    lines = done.stdout.splitlines()
    if done.returncode:
        (failed := program.parent / f"{target}-failed").write_bytes(inputs[max(len(lines) - 1, 0)])
        raise AssertionError(
            f"{failed} ended it with {done.returncode}:\n{done.stderr.decode(errors='replace')}"
        )
    return [[int(word) for word in line.split()[1:]] for line in lines]


def environment(folder, target, model="Nehalem"):
    table = folder / ("features.table" if target == "kernels" else f"{model}.table")
    if not table.exists():
        is_of_features = target == "kernels"
        table.write_bytes(
            feature_table().content if is_of_features else instruction_table(parse_cpu(model).features)
        )
    return {**os.environ, "FUZZ_TARGET": target, "FUZZ_TABLE": str(table)}


def real_files(folder, *more_flags):
    for flags in LINKINGS:
        command = [
            "cc",
            "-O1",
            "-fPIC",
            "-fexceptions",
            *flags,
            *more_flags,
            "-o",
            folder / "seed",
            FUZZ / "seed.c",
        ]
        subprocess.run(command, check=True, timeout=600)
        yield (folder / "seed").read_bytes()
    yield Path("/bin/true").read_bytes()


def without_sections(content):
    """Return an ELF file whose header names no table of sections."""
    return content[:40] + bytes(8) + content[48:60] + bytes(4) + content[64:]


def seeds(folder):
    """Return the first inputs of each target, cut from real ELF files."""
    found = {target: [] for target in SHARES} | {"text": TEXTS}
    for content in real_files(folder):
        file = ELFFile(io.BytesIO(content))
        code = file.get_section_by_name(".text").data()[:2000]
        found["elf"] += [content, without_sections(content)]
        for table in file.iter_segments("PT_GNU_EH_FRAME"):
            found["unwind"].append(struct.pack("<I", table["p_offset"]) + content[4:])
        for at in range(0, len(code), 32):
            found["decode"].append(code[at : at + 32])
            found["translate"].append(struct.pack("<HH", at // 32, at) + code)
        found["translate"].append(bytes(4) + (code * WINDOW)[:WINDOW])  # No input outgrows the largest seed.
    for content in real_files(folder, "-march=haswell", "-fno-asynchronous-unwind-tables", "-fno-exceptions"):
        as_if_for_arm = content[:18] + b"\xb7" + content[19:]
        found["kernels"] += [content, without_sections(content), as_if_for_arm]
    found["kernels"] += real_files(folder, "-march=haswell")
    return found


def fuzz(folder, minutes):
    """Fuzz each target in turn, on one core. The next run goes on from the corpus in the folder."""
    folder.mkdir(parents=True, exist_ok=True)
    program, failed = build(folder, "clang", "-fsanitize=fuzzer", FUZZ / "mutate.c"), []
    for target, inputs in seeds(folder).items():
        corpus = folder / target
        corpus.mkdir(exist_ok=True)
        findings = [path.read_bytes() for path in FUZZ.glob(f"findings/{target}-*")]
        for number, content in enumerate(inputs + findings):
            (corpus / f"seed-{number}").write_bytes(content)
        seconds = max(1, round(60 * minutes * SHARES[target]))
        options = [f"-max_total_time={seconds}", "-timeout=10", "-print_final_stats=1"]
        options.append(f"-artifact_prefix={FUZZ}/findings/{target}-")
        print(f"Fuzzing {target} for {seconds} s", flush=True)
        if subprocess.run([program, *options, corpus], env=environment(folder, target)).returncode:
            failed.append(target)
    return failed


if __name__ == "__main__":
    if failed := fuzz(Path(sys.argv[1]), float(sys.argv[2])):
        sys.exit(f"{', '.join(failed)}: the inputs that failed are in {FUZZ / 'findings'}")

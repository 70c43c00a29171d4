"""Programs with a kernel for each of several CPUs, for the tests of coverage and of `cpus --for`."""

import json
import subprocess
import sys
from textwrap import dedent

from elftools.elf.elffile import ELFFile

X86 = r"""
    #include <cpuid.h>
    #include <stdio.h>
    #define KERNEL(name, code) __attribute__((noinline, used)) void name(void) { __asm__ volatile(code); }
    KERNEL(with_sse4_2, "pcmpgtq %xmm0, %xmm0")
    KERNEL(with_avx, "vxorps %ymm0, %ymm0, %ymm0")
    KERNEL(with_avx2, "vpaddd %ymm0, %ymm0, %ymm0")
    KERNEL(never_called, "pabsb %xmm0, %xmm0")
    void (*volatile kernels[])(void) = {with_sse4_2, with_avx, with_avx2, never_called};

    int work(void) {
        unsigned a, b, c, d, has_avx, has_avx2 = 0;
        __cpuid(1, a, b, c, d);
        has_avx = c >> 28 & 1;
        if (__get_cpuid_count(7, 0, &a, &b, &c, &d)) has_avx2 = b >> 5 & 1;
        kernels[has_avx2 ? 2 : has_avx]();
        return puts("worked") < 0;
    }
    int main(void) { return work(); }
"""
X86_FEATURES = {"with_sse4_2": "sse4_2", "with_avx": "avx", "with_avx2": "avx2", "never_called": "ssse3"}

ARM = r"""
    #include <stdio.h>
    #include <sys/auxv.h>
    #define KEPT __attribute__((noinline, used))
    #define KERNEL(name, word) KEPT void name(void) { __asm__(".inst " #word ::: "x0"); }
    KERNEL(with_crc32, 0x1ac04000)
    KERNEL(with_dot, 0x4e809400)
    KERNEL(with_sve, 0x04a0e3e0)
    KERNEL(never_called, 0x4e284800)
    void (*volatile kernels[])(void) = {with_crc32, with_dot, with_sve, never_called};

    int main(void) {
        unsigned long has = getauxval(AT_HWCAP);
        kernels[has >> 22 & 1 ? 2 : has >> 20 & 1]();
        return puts("worked") < 0;
    }
"""
ARM_FEATURES = {"with_crc32": "crc32", "with_dot": "asimddp", "with_sve": "sve", "never_called": "aes"}


def build(source, output, *flags, target="x86_64-linux-gnu.2.17", strip=False):
    """Compile with zig, and return the name that coverage must give to each function."""
    output.parent.mkdir(parents=True, exist_ok=True)
    output.with_suffix(".c").write_text(dedent(source))
    command = [
        sys.executable,
        "-m",
        "ziglang",
        "cc",
        "-target",
        target,
        "-mcpu=baseline",
        "-O2",
        "-g",
        *flags,
    ]
    subprocess.run([*command, "-rtlib=none", "-o", output, output.with_suffix(".c")], check=True, timeout=600)
    output.with_suffix(".c").unlink()
    with output.open("rb") as stream:
        symbols = ELFFile(stream).get_section_by_name(".symtab").iter_symbols()
        names = {each.name: hex(each["st_value"]) if strip else each.name for each in symbols}
    if strip:
        remove_symbols(output)
    return names


def remove_symbols(path):
    """Make the symbol table a section of no type. Unlike `strip`, that works for any architecture."""
    with path.open("r+b") as stream:
        elf = ELFFile(stream)
        place = elf["e_shoff"] + elf.get_section_index(".symtab") * elf["e_shentsize"]
        stream.seek(place + 4)
        stream.write(bytes(4))


def coverage_of(outcome):
    assert (outcome.reports / "coverage.json").exists(), outcome
    return json.loads((outcome.reports / "coverage.json").read_bytes())


def ran_on(outcome):
    """Map each function's name to the CPUs on which it ran."""
    return {each["name"]: each["ran_on"] for each in coverage_of(outcome)["functions"]}

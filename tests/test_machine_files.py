"""A machine's description, as people paste it, gives the same machine or a message that names the cause."""

import textwrap

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import hwmatrix, shell, write_files, write_project

from hwmatrix.isa.machine_files import match_machine

BASE = (
    "fpu vme de pse tsc msr pae mce cx8 apic sep mtrr pge mca cmov pat pse36 clflush mmx fxsr sse sse2 ht"
    " syscall nx"
)
MACHINES = {
    "Westmere": f"{BASE} rdtscp lm constant_tsc rep_good nopl pni pclmulqdq ssse3 cx16 sse4_1 sse4_2 popcnt"
    " aes lahf_lm ida arat",
    "Haswell": f"{BASE} rdtscp lm constant_tsc nopl cpuid pni pclmulqdq ssse3 fma cx16 pcid sse4_1 sse4_2"
    " movbe popcnt aes xsave avx f16c rdrand hypervisor lahf_lm abm pti fsgsbase bmi1 avx2 smep bmi2 erms"
    " invpcid xsaveopt arat",
    "Ice Lake": f"{BASE} rdtscp lm constant_tsc nopl cpuid pni pclmulqdq ssse3 fma cx16 sse4_1 sse4_2 movbe"
    " popcnt aes xsave avx f16c rdrand lahf_lm abm 3dnowprefetch fsgsbase bmi1 avx2 smep bmi2 erms avx512f"
    " avx512dq rdseed adx smap clflushopt clwb sha_ni xsaveopt xsavec arat avx512vbmi umip pku avx512_vbmi2"
    " gfni vaes vpclmulqdq avx512_vnni avx512_vpopcntdq rdpid fsrm md_clear arch_capabilities",
    "Graviton2": "fp asimd evtstrm aes pmull sha1 sha2 crc32 atomics fphp asimdhp cpuid asimdrdm lrcpc dcpop"
    " asimddp ssbs",
}
NAMES = st.sampled_from(sorted(MACHINES))


def lscpu(name, label="Flags:", width=None, after="Caches (sum of all):\n  L1d: 64 KiB\n"):
    """With a `width`, the flags are broken as lscpu breaks them: at that column, even inside a word."""
    flags = MACHINES[name]
    pieces = [flags[at : at + width] for at in range(0, len(flags), width)] if width else [flags]
    return f"Vendor ID:   GenuineIntel\n  {label}  " + "\n           ".join(pieces) + f"\n{after}"


def meaning(text):
    match = match_machine(text)
    return match.cpu.name, match.caveats, match.doubt


@given(NAMES, st.integers(6, 200), st.sampled_from(["Flags:", "Drapeaux\xa0:", "标记\uff1a", "Флаги:"]))
def test_wrapped_by_lscpu_in_any_language(name, width, label):
    if name != "Graviton2" or width > 8 or label == "Flags:":
        assert meaning(lscpu(name, label, width)) == meaning(lscpu(name))


@given(NAMES, st.integers(20, 200))
def test_wrapped_by_a_terminal(name, width):
    lines = lscpu(name).splitlines()
    wrapped = (line[at : at + width] for line in lines for at in range(0, len(line), width))
    assert meaning("\n".join(wrapped)) == meaning(lscpu(name))


@pytest.mark.parametrize("name", MACHINES)
@pytest.mark.parametrize(
    "change",
    [
        lambda text: text.replace("\n", "\n\n"),
        lambda text: text.replace(" ", "\xa0"),
        lambda text: textwrap.indent(text, "> > "),
        lambda text: textwrap.indent(text, "2026-01-02T03:04:05.6789Z "),
        lambda text: text * 3,
    ],
    ids=["double-spaced", "from a web page", "quoted", "from a CI log", "repeated"],
)
def test_wrapped_and_then_pasted(name, change):
    assert meaning(change(lscpu(name, width=50))) == meaning(lscpu(name))


def test_a_remark_below_the_list_adds_no_feature():
    remark = "so there is no avx on this box\n"
    assert meaning(lscpu("Westmere", after=remark)) == meaning(lscpu("Westmere"))


@pytest.mark.parametrize("name", MACHINES)
@pytest.mark.parametrize("ending", ["", "\n", " ...\n", ">\nCaches: none\n"])
def test_cut_at_any_place(name, ending):
    """A cut that loses nothing which matters may pass in silence. No other may."""
    whole, flags = meaning(lscpu(name))[:2], MACHINES[name]
    for length in range(1, len(flags), 3):
        try:
            *found, message = meaning(f"GenuineIntel\nFlags: {flags[:length]}{ending}")
        except ValueError as error:
            found, message = None, str(error)
        is_named = "cut short" in message or (length < 12 and "no CPU features" in message)
        assert is_named or tuple(found) == whole, flags[:length]


def test_a_cut_in_a_later_processor_does_not_matter():
    entry = f"processor : 0\nvendor_id : GenuineIntel\nflags : {MACHINES['Haswell']}\nbugs :\n\n"
    assert meaning(entry + entry[:200]) == meaning(entry)


@given(NAMES, NAMES)
def test_several_machines_in_a_file(first, second):
    if first != second:
        with pytest.raises(ValueError, match="describes several machines"):
            match_machine(lscpu(first) + lscpu(second))


def test_several_crash_logs_in_a_file():
    line = "CPU:total 2 family 6 model 26, cmov, sse, sse2, sse3, ssse3"
    with pytest.raises(ValueError, match="describes several machines"):
        match_machine(f"{line}\n{line}, sse4.1, sse4.2, popcnt\n")


def test_a_doubt_reaches_the_user(tmp_path):
    write_files(tmp_path, {"m.txt": "Flags: " + MACHINES["Ice Lake"].partition(" gfni")[0]})
    write_project(tmp_path, {"s": shell("true")}, cpu="m.txt")
    assert "m.txt: its list of flags may be cut short" in hwmatrix("plan", cwd=tmp_path).stderr


@pytest.mark.engine
def test_no_pass_on_a_cpu_that_is_richer_than_the_machine(tmp_path):
    """A Raspberry Pi 4 has no AES, unlike QEMU's Arm models. The model's own pass is stored first."""
    scenarios = {"passes": shell("true"), "fails": shell("false")}
    write_project(tmp_path, scenarios, cpu="cortex-a35")
    assert hwmatrix("run", "--engine", "sandbox", cwd=tmp_path).cell("passes")["verdict"] == "pass"

    write_files(tmp_path, {"pi.txt": "Features : fp asimd evtstrm crc32 cpuid\n"})
    write_project(tmp_path, scenarios, cpu="pi.txt")
    outcome = hwmatrix("run", "--engine", "sandbox", cwd=tmp_path)
    assert outcome.cell("passes", cpu="cortex-a35")["verdict"] == "unavailable"
    assert "pi.txt: that machine lacks aes pmull sha1 sha2" in outcome.cell("passes")["reason"]
    assert outcome.cell("fails")["verdict"] == "fail"

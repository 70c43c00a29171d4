"""The x86 CPU models that QEMU offers."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from hwmatrix.isa.arch import Arch, Cpu
from hwmatrix.isa.x86_64.features import X86_FEATURES, qemu_spelling

LEVELS = {
    "x86-64-v1": "qemu64",
    "x86-64-v2": "Nehalem",
    "x86-64-v3": "Haswell",
    "x86-64-v4": "Skylake-Server",
}
"""The levels of the x86-64 psABI, each with the model that is cut down to it."""
_NEW_IN_LEVEL = {
    # The psABI takes for granted what a 64-bit kernel needs.
    "x86-64-v1": "cmov cx8 fpu fxsr mmx syscall sse sse2"
    " de pse tsc msr pae mce apic sep mtrr pge mca pat pse36 clflush nx lm",
    "x86-64-v2": "cx16 lahf_lm popcnt pni sse4_1 sse4_2 ssse3",
    "x86-64-v3": "avx avx2 bmi1 bmi2 f16c fma abm movbe xsave",
    "x86-64-v4": "avx512f avx512bw avx512cd avx512dq avx512vl",
}


@dataclass(frozen=True)
class Model:
    """A row of models.json, which tools/measure_cpus.py writes."""

    vendor: str
    brand: str
    family: int
    model: int
    stepping: int
    provided: str
    missing: str


@cache
def measured_models() -> dict[str, Model]:
    table = json.loads(Path(__file__).with_name("models.json").read_bytes())
    return {name: Model(**row) for name, row in table.items()}


def model_of(cpu: Cpu) -> Model:
    """Return the model that a masked CPU was made from."""
    name = cpu.name.partition(",")[0]
    return measured_models()[LEVELS.get(name, name)]


def make_cpu(arch: Arch, name: str, switches: Mapping[str, bool]) -> Cpu:
    for feature in switches.keys() - set(X86_FEATURES):
        raise ValueError(f"'{feature}' is a feature of Arm, and {name} is an x86 model")
    qemu_name = LEVELS.get(name, name)
    model = measured_models()[qemu_name]
    features = {*model.provided.split(), *model.missing.split()}
    beyond = features - _features_of_level(name) if name in LEVELS else set()
    all_switches = {feature: False for feature in X86_FEATURES if feature in beyond} | dict(switches)
    features = {feature for feature in (*features, *switches) if all_switches.get(feature, True)}
    if "xsave" not in features:  # These are announced in XSAVE's own CPUID leaf, which goes with it.
        features -= {"xsaveopt", "xsavec", "xgetbv1"}
    signs = {feature: "+" if is_on else "-" for feature, is_on in all_switches.items()}
    qemu_flags = [sign + qemu_spelling(feature) for feature, sign in signs.items()]
    return Cpu(
        name=",".join([name, *(signs[feature] + feature for feature in switches)]),
        arch=arch,
        features=frozenset(features),
        missing=frozenset(features.difference(measured_models()["max"].provided.split())),
        qemu_argument=",".join([qemu_name, *qemu_flags, "check=off"]),
    )


def _features_of_level(level: str) -> set[str]:
    return {feature for name, new in _NEW_IN_LEVEL.items() if name <= level for feature in new.split()}


def write_cpuinfo(cpu: Cpu, processors: int) -> str:
    """Write the /proc/cpuinfo of a machine with this CPU."""
    model = model_of(cpu)
    return "".join(
        f"processor\t: {number}\nvendor_id\t: {model.vendor}\ncpu family\t: {model.family}\n"
        f"model\t\t: {model.model}\nmodel name\t: {model.brand}\n"
        f"stepping\t: {model.stepping}\ncpu MHz\t\t: 2000.000\ncache size\t: 4096 KB\n"
        f"physical id\t: 0\nsiblings\t: {processors}\ncore id\t\t: {number}\ncpu cores\t: {processors}\n"
        f"apicid\t\t: {number}\nfpu\t\t: yes\n"
        f"flags\t\t: {' '.join(name for name in X86_FEATURES if name in cpu.features)}\n"
        f"bogomips\t: 4000.00\nclflush size\t: 64\ncache_alignment\t: 64\n\n"
        for number in range(processors)
    )

"""The `cpu` axis: `host`, or a QEMU model with features switched on or off."""

import json
import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from hwmatrix.base.text import unknown_name
from hwmatrix.isa.features import X86_FEATURES, parse_feature, qemu_spelling

_LEVELS = {
    "x86-64-v1": "qemu64",
    "x86-64-v2": "Nehalem",
    "x86-64-v3": "Haswell",
    "x86-64-v4": "Skylake-Server",
}


@dataclass(frozen=True)
class Model:
    """A row of x86_64.json, which tools/measure_cpus.py writes."""

    vendor: str
    brand: str
    family: int
    model: int
    stepping: int
    provided: str
    missing: str


@dataclass(frozen=True)
class Cpu:
    name: str
    features: frozenset[str]
    """What the real CPU has."""
    missing: frozenset[str] = frozenset()
    """Those of its features that QEMU cannot emulate."""
    model: Model | None = None
    """For an emulated x86."""
    qemu_argument: str | None = None
    """What follows `-cpu`. None for the host, which is not emulated."""
    arch: str = "x86_64"

    def cpuinfo(self, processors: int) -> str:
        """The /proc/cpuinfo of a machine with this emulated x86 CPU."""
        assert self.model is not None
        return "".join(
            f"processor\t: {number}\nvendor_id\t: {self.model.vendor}\ncpu family\t: {self.model.family}\n"
            f"model\t\t: {self.model.model}\nmodel name\t: {self.model.brand}\n"
            f"stepping\t: {self.model.stepping}\ncpu MHz\t\t: 2000.000\ncache size\t: 4096 KB\n"
            f"physical id\t: 0\nsiblings\t: {processors}\ncore id\t\t: {number}\ncpu cores\t: {processors}\n"
            f"apicid\t\t: {number}\nfpu\t\t: yes\n"
            f"flags\t\t: {' '.join(name for name in X86_FEATURES if name in self.features)}\n"
            f"bogomips\t: 4000.00\nclflush size\t: 64\ncache_alignment\t: 64\n\n"
            for number in range(processors)
        )


@cache
def models() -> dict[str, Model]:
    table = json.loads(Path(__file__).with_name("x86_64.json").read_bytes())
    return {name: Model(**row) for name, row in table.items()}


@cache
def arm_models() -> dict[str, str]:
    """Each model's features."""
    table: dict[str, str] = json.loads(Path(__file__).with_name("aarch64.json").read_bytes())
    return table


@cache
def parse_cpu(text: str) -> Cpu:
    """Read `host`, `Nehalem`, `x86-64-v2` or `Haswell,-avx2,+aes`, in any case."""
    base, *edits = (part.strip() for part in text.split(","))
    name = _model_name(base)
    if name == "host":
        if edits:
            raise ValueError(f"'{text}': the host is not emulated; name a model, as in 'Haswell,-avx2'")
        return _host()
    if name in arm_models():
        if edits:
            raise ValueError(f"'{text}': QEMU cannot switch an Arm model's features; choose another model")
        return Cpu(name, frozenset(arm_models()[name].split()), qemu_argument=name, arch="aarch64")

    qemu_name = _LEVELS.get(name, name)
    model = models()[qemu_name]
    switches = dict(_parse_edit(edit) for edit in edits)
    for feature in switches.keys() - set(X86_FEATURES):
        raise ValueError(f"'{feature}' is a feature of Arm, and {name} is an x86 model")
    features = {*model.provided.split(), *model.missing.split(), *switches}
    features -= {feature for feature, sign in switches.items() if sign == "-"}
    if "xsave" not in features:  # Its CPUID leaf goes with it.
        features -= {"xsaveopt", "xsavec", "xgetbv1"}
    flags = [sign + qemu_spelling(feature) for feature, sign in switches.items()]
    return Cpu(
        name=",".join([name, *(sign + feature for feature, sign in switches.items())]),
        features=frozenset(features),
        missing=frozenset(features.difference(models()["max"].provided.split())),
        model=model,
        qemu_argument=",".join([qemu_name, *flags, "check=off"]),
    )


def _model_name(text: str) -> str:
    if text.startswith(("-", "+")):
        raise ValueError(f"'{text}' is a flag with no model; in a [list], quote it: \"Haswell,{text}\"")
    names = {name.lower(): name for name in ("host", *_LEVELS, *models(), *arm_models())}
    if text.lower() not in names:
        raise ValueError(unknown_name("CPU model", text, names.values()))
    return names[text.lower()]


def _parse_edit(edit: str) -> tuple[str, str]:
    """`-avx2` and `avx2=off` are ("avx2", "-")."""
    if edit.endswith(("=on", "=off")):
        feature, _, state = edit.rpartition("=")
        return parse_feature(feature), "+" if state == "on" else "-"
    if not edit.startswith(("+", "-")):
        feature = parse_feature(edit)
        raise ValueError(f"the CPU flag '{edit}' needs a sign: '-{feature}' or '+{feature}'")
    return parse_feature(edit[1:]), edit[0]


def _host() -> Cpu:
    cpuinfo = Path("/proc/cpuinfo")  # `plan` also runs where there is none.
    flags = re.search(r"^flags\s*:(.*)", cpuinfo.read_text() if cpuinfo.exists() else "", re.MULTILINE)
    return Cpu("host", frozenset(flags[1].split() if flags else ()).intersection(X86_FEATURES))

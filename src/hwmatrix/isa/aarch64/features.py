"""The features of Arm CPUs, spelled as in /proc/cpuinfo, and where the kernel reports each."""

from collections.abc import Mapping

# The bits of AT_HWCAP and AT_HWCAP2, in order.
_HWCAPS = {
    1: "fp asimd evtstrm aes pmull sha1 sha2 crc32 atomics fphp asimdhp cpuid asimdrdm jscvt fcma lrcpc dcpop"
    " sha3 sm3 sm4 asimddp sha512 sve asimdfhm dit uscat ilrcpc flagm ssbs sb paca pacg",
    2: "dcpodp sve2 sveaes svepmull svebitperm svesha3 svesm4 flagm2 frint svei8mm svef32mm svef64mm svebf16"
    " i8mm bf16 dgh rng bti mte",
}
ARM_FEATURES = tuple(" ".join(_HWCAPS.values()).split())

OTHER_SPELLINGS = {"lse": "atomics", "neon": "asimd", "dotprod": "asimddp"}


def decode_hwcaps(words: Mapping[int, int]) -> frozenset[str]:
    """Return the features that AT_HWCAP (key 1) and AT_HWCAP2 (key 2) announce."""
    return frozenset(
        name
        for word, names in _HWCAPS.items()
        for bit, name in enumerate(names.split())
        if words.get(word, 0) >> bit & 1
    )

"""Names the platform that a native library is for, such as `linux-x86_64` or `linux-musl-aarch64`."""

import re

from hwmatrix.binaries.elf import Elf

_SYSTEM_IN_PATH = re.compile(r"(?i)(?<![a-z])(android|freebsd|openbsd|netbsd|dragonfly|sunos|solaris)")
_SYSTEM_OF_LIBRARY = {
    r"libc\.so\.6|ld-linux": "linux",
    r"libc\.musl|ld-musl": "linux-musl",
    r"liblog\.so$|libandroid\.so$": "android",
    r"libc\.so\.7$": "freebsd",
}
_SYSTEM_OF_SUFFIX = {
    ".dll": "windows",
    ".pyd": "windows",
    ".dylib": "macos",
    ".jnilib": "macos",
    ".so": "other",
}
_MACH_O = (b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe")


def platform_of_elf(elf: Elf, path: str) -> str:
    """Tell the system from the libraries that the file needs, or else from its header or its path."""
    systems = (
        system
        for pattern, system in _SYSTEM_OF_LIBRARY.items()
        if any(re.match(pattern, name) for name in elf.needed)
    )
    named = _SYSTEM_IN_PATH.search(elf.os_abi) or _SYSTEM_IN_PATH.search(path)
    is_musl = "libc.so" in elf.needed or re.search("(?i)musl|alpine", path)
    system = next(systems, named[1].lower() if named else "linux-musl" if is_musl else "linux")
    return f"{system}-{elf.arch}"


def platform_of_other(path: str, head: bytes) -> str | None:
    """Name the system of a library that is not an ELF file. Return None if the file is no library."""
    system = _SYSTEM_OF_SUFFIX.get(f".{path.rpartition('.')[2]}")
    return "macos" if system and head.startswith(_MACH_O) else system

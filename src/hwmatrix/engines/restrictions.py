"""Recognises the kernel settings that stop a cell, and names the remedy for each."""

import os
import shlex
from pathlib import Path

_SETTINGS = Path("/proc/sys")
_APPARMOR = "kernel.apparmor_restrict_unprivileged_userns"
_CLONE = "kernel.unprivileged_userns_clone"
_NAMESPACES = "user.max_user_namespaces"
_YAMA = "kernel.yama.ptrace_scope"


def kernel_state() -> list[str | None]:
    """Return the values that decide whether an engine works. They include the id of this boot."""
    return [_read(name) for name in ("kernel.random.boot_id", _APPARMOR, _CLONE, _NAMESPACES, _YAMA)]


def tracing_remedy(failure: str) -> str | None:
    """Return the remedy if the supervisor was not allowed to trace the cell."""
    if "ptrace is not allowed" not in failure:
        return None
    scope = _read(_YAMA)
    if scope == "2":
        return f"Yama forbids the tracing that every cell needs. Run `sudo sysctl -w {_YAMA}=1`."
    if scope == "3":
        return (
            "Yama forbids the tracing that every cell needs, until the next boot."
            f" Set `{_YAMA} = 1` in /etc/sysctl.d, and restart the machine."
        )
    return (
        "Every cell needs ptrace. Allow it in the seccomp profile of the container that you are in or,"
        " with SELinux, run `sudo setsebool -P deny_ptrace 0`."
    )


def namespace_remedy(program: str) -> str:
    """Return the remedy for a program that could not set up its user namespace."""
    if _read(_NAMESPACES) == "0":
        return f"User namespaces are switched off. Run `sudo sysctl -w {_NAMESPACES}=15000`."
    if os.getuid() and _read(_CLONE) == "0":
        return f"Only root may make user namespaces. Run `sudo sysctl -w {_CLONE}=1`."
    if os.getuid() and _read(_APPARMOR) == "1":
        path = Path(program).resolve()
        profile = f'abi <abi/4.0>, profile hwmatrix-{path.name} "{path}" flags=(unconfined) {{ userns, }}'
        file = shlex.quote(f"/etc/apparmor.d/hwmatrix-{path.name}")
        return (
            "AppArmor restricts user namespaces, as on Ubuntu 23.10 and later."
            f" To allow them for {path.name} alone, run:\n"
            f"  echo {shlex.quote(profile)} | sudo tee {file} && sudo apparmor_parser -r {file}\n"
            f"To allow them for every program until the next boot, run `sudo sysctl -w {_APPARMOR}=0`."
        )
    return (
        "It needs user namespaces, which most containers forbid. Start the container with `--privileged`,"
        " or run hwmatrix outside it."
    )


def _read(setting: str) -> str | None:
    """Return the value of a kernel setting, or None if this kernel lacks it."""
    try:
        return _SETTINGS.joinpath(*setting.split(".")).read_text().strip()
    except OSError:
        return None

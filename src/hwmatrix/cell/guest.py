"""Moves a launch onto a real kernel: the engine runs QEMU, and masks/c/guest rebuilds the cell inside."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from hwmatrix.cell import setup
from hwmatrix.cell.stack import LayerStack
from hwmatrix.cell.suite import RECORD_FILE
from hwmatrix.engines.base import Launch, Mount, User
from hwmatrix.errors import CellError
from hwmatrix.isa.arch import Cpu
from hwmatrix.layers import paths
from hwmatrix.masks.real_kernel import EMULATOR, LOADER

RESULTS = f"{paths.REPORT}/results"
SECONDS_OF_SILENCE = 90
"""A guest says each second that it is alive. It counts as hung if it does not for this long."""

_MOST_CORES = 8
_FOR_THE_KERNEL, _FOR_QEMU, _MOST_MEMORY = 512 << 20, 1 << 30, 64 << 30
"""Bytes of memory."""
_CONSOLE_LINES, _CONSOLE_BYTES = 20, 1 << 16
_KERNEL_ARGUMENTS = (
    "console=ttyAMA0 quiet panic=-1 oops=panic"
    " mitigations=off cryptomgr.notests audit=0 psi=0 init_on_alloc=0 randomize_kstack_offset=off"
)
"""The second line switches off work that no program can see."""
_WITHOUT_16K_PAGES = {"cortex-a53": 0x410FD034, "cortex-a57": 0x411FD070, "cortex-a72": 0x410FD083}
"""With 16K pages cortex-a35 stands in for these, under their MIDR_EL1. It has the same instructions."""
_CAUSE = re.compile(r"(?m)^hwmatrix: (.*)|Kernel panic - not syncing: (.*)")


@contextmanager
def in_guest(
    launch: Launch,
    stack: LayerStack,
    scratch: Path,
    user: User,
    memory: int,
    is_recorded: bool,
    result_files: Sequence[str],
) -> Iterator[Launch]:
    """Yield the launch for the engine to run. Raise CellError after the block if the guest has failed.

    `memory` is the cell's limit. The guest has more, so that the supervisor meets that limit first.
    The files that match the globs `result_files` come back under RESULTS, with their whole paths.
    """
    of_the_host = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    memory = min(memory * 3 // 2 + _FOR_THE_KERNEL, of_the_host * 3 // 4, _MOST_MEMORY)
    folder = scratch / "guest"
    inside = [mount for mount in launch.mounts if mount.target not in (paths.EMULATOR, paths.LINUX)]
    sources = {f"/cell/mounts/{number}": mount for number, mount in enumerate(inside)}
    mounts = [
        Mount(setup.on_host(scratch, paths.REPORT), paths.REPORT, writable=True),
        *(Mount(mount.source, source) for source, mount in sources.items()),
        *(Mount(stack.mounted[path].files, path) for path in (paths.EMULATOR, paths.LINUX, paths.HELPERS)),
    ]
    for mount in mounts:  # Docker would make the mount points as root.
        place = setup.on_host(folder, mount.target)
        place.parent.mkdir(parents=True, exist_ok=True)
        if mount.source.is_dir():
            place.mkdir()
        else:
            place.touch()
    own = setup.on_host(folder, "/cell")
    (own / "plan").write_bytes(
        b"".join(os.fsencode(word) + b"\0" for word in _plan(launch, stack, sources, user, result_files))
    )
    (own / "initramfs").write_bytes(_initramfs(stack))
    boot = [f"{paths.HELPERS}/boot", str(SECONDS_OF_SILENCE), paths.REPORT * is_recorded, "/cell/ending"]
    try:
        yield replace(
            launch,
            mounts=[Mount(own, "/cell", writable=True), *mounts],
            command=[*boot, *_qemu(stack, memory)],
            cwd="/",
            timeout=launch.timeout + SECONDS_OF_SILENCE,
            memory=memory + _FOR_QEMU,
        )
    except TimeoutError:
        raise _failure(own, "silent") from None
    except CellError as error:
        if not (own / "ending").exists():
            raise
        raise _failure(own, (own / "ending").read_text(), str(error)) from None
    if (own / "ending").exists():
        raise _failure(own, (own / "ending").read_text())


def _plan(
    launch: Launch, stack: LayerStack, sources: Mapping[str, Mount], user: User, result_files: Sequence[str]
) -> Iterator[str]:
    """Yield the words that masks/c/guest/guest.h describes."""
    yield from ("page-size", str(stack.machine.quirk.page_size), "user", str(user.uid), str(user.gid))
    for source, mount in sources.items():
        if mount.writable or mount.size:
            # A folder without a size is never full. The guest runs out of memory first, which is an error.
            rest = f"nr_inodes=0,uid={user.uid},gid={user.gid}{'' if mount.size else ',size=200%'}"
            yield from ("copy", source, mount.target, f"{mount.tmpfs_options},{rest}")
        else:
            yield from ("bind", source, mount.target)
    yield from ("report", paths.REPORT, "live", "output", "live", RECORD_FILE, "keep", paths.CRASH_FILES)
    for pattern in result_files:  # There, `*` also matches a slash.
        yield from ("results", pattern.replace("**/", "*"))
    yield from ("folder", launch.cwd)
    for word in launch.command:
        yield from ("word", word)


def _initramfs(stack: LayerStack) -> bytes:
    """Pack the guest's first process and the kernel's modules as a cpio archive, in the `newc` format."""
    files = {"init": (stack.mounted[paths.HELPERS].files / "init-aarch64").read_bytes()}
    files |= {module.name: module.read_bytes() for module in stack.mounted[paths.LINUX].files.glob("*.ko")}
    archive = bytearray()
    for number, (name, content) in enumerate({**files, "TRAILER!!!": b""}.items()):
        fields = (number, 0o100755, 0, 0, 1, 0, len(content), 0, 0, 0, 0, len(name) + 1, 0)
        for part in (f"070701{''.join(f'{field:08x}' for field in fields)}{name}\0".encode(), content):
            archive += part + bytes(-len(part) % 4)
    return bytes(archive)


def _qemu(stack: LayerStack, memory: int) -> Sequence[str]:
    cpu, quirk = stack.machine.cpu, stack.machine.quirk
    cores = quirk.processors or min(len(os.sched_getaffinity(0)), _MOST_CORES)
    shared = "local,security_model=none,multidevs=remap"
    return [
        *(f"{paths.EMULATOR}/{LOADER}", "--inhibit-cache", "--library-path", paths.EMULATOR),
        *(f"{paths.EMULATOR}/{EMULATOR}", "-nodefaults", "-no-user-config", "-no-reboot", "-display", "none"),
        *("-machine", f"virt,gic-version=3,mte={'on' if 'mte' in cpu.features else 'off'}"),
        *("-accel", "tcg,tb-size=512", "-cpu", _model(cpu, quirk.page_size)),
        *("-smp", str(cores), "-m", f"{memory >> 20}M", "-serial", "file:/cell/console"),
        *("-kernel", f"{paths.LINUX}/Image", "-initrd", "/cell/initramfs", "-append", _KERNEL_ARGUMENTS),
        *("-fsdev", f"{shared},id=host,path=/,readonly=on"),
        *("-device", "virtio-9p-device,fsdev=host,mount_tag=host"),
        *("-fsdev", f"{shared},id=report,path={paths.REPORT}"),
        *("-device", "virtio-9p-device,fsdev=report,mount_tag=report"),
        *("-chardev", "socket,id=port,fd=3", "-device", "virtio-serial-device,max_ports=2"),
        *("-device", "virtserialport,chardev=port,nr=1"),
    ]


def _model(cpu: Cpu, page_size: int) -> str:
    model = str(cpu.qemu_argument)
    if page_size == 16384 and model in _WITHOUT_16K_PAGES:
        return f"cortex-a35,midr={_WITHOUT_16K_PAGES[model]:#x}"
    return model


def _failure(own: Path, ending: str, from_engine: str = "") -> CellError:
    """Say what became of the guest, with the last lines of its console."""
    console = ""
    if (own / "console").exists():
        console = (own / "console").read_bytes()[-_CONSOLE_BYTES:].decode(errors="replace").replace("\r", "")
    cause = _CAUSE.search(console)
    if cause and cause[1]:
        what = f"could not start the cell: {cause[1]}"
    elif cause and "memory" in cause[2]:
        what = "ran out of memory, which also holds the files that the cell writes; raise `limits.memory`"
    elif cause:
        what = f"panicked: {cause[2]}"
    else:
        what = "hung" if ending == "silent" else f"stopped: {from_engine or 'QEMU has ended'}"
    lines = "\n".join(console.strip().splitlines()[-_CONSOLE_LINES:])
    last_words = f"Its console ended with:\n{lines}" if lines else "Its console is empty."
    return CellError(f"the machine with the real kernel {what}\n{last_words}")

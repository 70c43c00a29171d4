"""The quirks that hwmatrix knows, and their axis."""

import errno

from hwmatrix.axes.axis import Axis
from hwmatrix.base.text import unknown_name
from hwmatrix.quirks.folders import NoexecTmp, ReadOnlyHome
from hwmatrix.quirks.large_pages import LargePages
from hwmatrix.quirks.one_core import OneCore
from hwmatrix.quirks.quirk import Quirk
from hwmatrix.quirks.system_calls import RefusedCalls

NO_QUIRK = Quirk()
QUIRKS = {
    quirk.name: quirk
    for quirk in (
        NO_QUIRK,
        NoexecTmp(),
        ReadOnlyHome(),
        OneCore(),
        LargePages(16384),
        RefusedCalls("old-seccomp", "under an old seccomp profile", errno.EPERM),
        RefusedCalls("old-kernel", "without the system calls of Linux 5.1 and later", errno.ENOSYS),
    )
}


def parse_quirk(text: str) -> Quirk:
    name = text.strip().lower()
    if name not in QUIRKS:
        raise ValueError(unknown_name("quirk", text, QUIRKS))
    return QUIRKS[name]


QUIRK_AXIS = Axis(
    name="quirk",
    title="Quirk",
    noun="the quirk",
    canonical=lambda text: parse_quirk(text).name,
    default=NO_QUIRK.name,
    is_optional=True,
    id_prefix="quirk-",
    left_out_of_id=NO_QUIRK.name,
)

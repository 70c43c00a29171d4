"""Adapts containers to the way in which a Docker or Podman daemon is installed."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from hwmatrix.engines.base import Launch, User


@dataclass(frozen=True)
class Daemon:
    features: frozenset[str]
    """The names of its security options, such as `rootless`, `userns` and `selinux`."""
    is_snap: bool
    limits_memory: bool
    limits_processes: bool

    @classmethod
    def from_info(cls, info: Mapping[str, Any]) -> Self:
        """Read the daemon's answer to `docker info`."""
        options = info.get("SecurityOptions") or ()
        features = frozenset(option.partition(",")[0].removeprefix("name=") for option in options)
        if info.get("Rootless"):  # Podman 4 says so here instead.
            features |= {"rootless"}
        # Without root, only systemd can hand out control groups, and only those of version 2.
        has_cgroups = "rootless" not in features or (
            info.get("CgroupDriver") == "systemd" and info.get("CgroupVersion") == "2"
        )
        return cls(
            features,
            is_snap=info.get("DockerRootDir", "").startswith("/var/snap/"),
            limits_memory=has_cgroups and bool(info.get("MemoryLimit")),
            limits_processes=has_cgroups and bool(info.get("PidsLimit")),
        )

    @property
    def user(self) -> User:
        """A rootless daemon maps root to the caller, and any other id to one that cannot write the mounts."""
        return User(0, 0) if "rootless" in self.features else User(os.getuid(), os.getgid())

    def container_options(self, launch: Launch) -> dict[str, Any]:
        """Return the options of docker-py that depend on the daemon."""
        # A snap cannot start a container with this option: https://bugs.launchpad.net/snapd/+bug/1908448
        # A cell still gains nothing, since it has no capabilities and its image has no setuid program.
        security = [] if self.is_snap else ["no-new-privileges"]
        if "selinux" in self.features:  # The alternative is to relabel every file in the user's cache.
            security.append("label=disable")
        options: dict[str, Any] = {"user": f"{self.user.uid}:{self.user.gid}", "security_opt": security}
        if "userns" in self.features:  # With `userns-remap`, no id in a container would be the caller's.
            options["userns_mode"] = "host"
        if self.limits_memory:
            options["mem_limit"] = launch.memory
        if self.limits_processes:
            options["pids_limit"] = launch.processes
        return options

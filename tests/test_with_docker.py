"""tools/with-docker must leave the network of a Docker that is already running alone."""

import os
import subprocess
import sys

import pytest
from support import CHECKOUT

pytestmark = pytest.mark.engine

BESIDE_A_BRIDGE = """
import fcntl, socket, subprocess, sys
SIOCBRADDBR = 0x89A0
fcntl.ioctl(socket.socket(), SIOCBRADDBR, b"docker0\\0")
subprocess.run([sys.argv[1], "docker", "version"], check=True, timeout=120, stdout=subprocess.DEVNULL)
print(*(name for _, name in socket.if_nameindex()))
"""


def test_the_private_daemon_does_not_delete_docker0():
    """A network namespace of the test's own stands for the host."""
    as_root = ["sudo"] if os.getuid() else []
    script = CHECKOUT / "tools" / "with-docker"
    command = [*as_root, "unshare", "--net", sys.executable, "-c", BESIDE_A_BRIDGE, script]
    done = subprocess.run(command, capture_output=True, text=True, timeout=240, check=False)
    assert "docker0" in done.stdout.split(), done.stderr

"""A cell has what ordinary code expects of a Linux machine."""

import pytest
from support import python, run, shell, write_project

pytestmark = pytest.mark.engine

SYSTEMS = ["debian-13", "glibc-2.17"]
NOON = "-d @1700000000 +%H%Z"
EXPECTED = {
    "time-zone": (shell(f"date {NOON}", env={"TZ": "Asia/Tokyo"}), "07JST"),
    "older-zone-name": (shell(f"date {NOON}", env={"TZ": "US/Eastern"}), "17EST"),
    "default-zone": (shell(f"test -e /etc/localtime && date {NOON}"), "22UTC"),
    "services": (python("import socket; print(socket.getservbyname('https'))"), "443"),
    "protocols": (python("import socket; print(socket.getprotobyname('tcp'))"), "6"),
    "nobody": (python("import pwd; print(pwd.getpwnam('nobody').pw_uid)"), "65534"),
    "nogroup": (python("import grp; print(grp.getgrnam('nogroup').gr_gid)"), "65534"),
    "root": (python("import pwd; print(pwd.getpwnam('root').pw_uid)"), "0"),
    "own-user": (python("import os, pwd; print(pwd.getpwuid(os.getuid()).pw_name)"), "cell"),
    "mounts": (shell("grep -c ' /proc proc' /etc/mtab"), "1"),
}


@pytest.fixture(scope="module")
def outcome(tmp_path_factory):
    scenarios = {name: scenario for name, (scenario, _) in EXPECTED.items()}
    return run(write_project(tmp_path_factory.mktemp("ordinary"), scenarios, os=SYSTEMS), "sandbox")


@pytest.mark.parametrize("name", EXPECTED)
def test_a_cell_answers_as_a_real_machine_would(outcome, name):
    answers = {system: outcome.cell(name, os=system)["output"].strip() for system in SYSTEMS}
    assert answers == dict.fromkeys(SYSTEMS, EXPECTED[name][1])

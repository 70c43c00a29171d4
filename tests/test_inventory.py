"""The inventory of native files, which `scan`, `check` and the builders of layers share."""

import zipfile

import pytest
from support import compile_c
from test_against import PLAIN, library, linked_to

from hwmatrix.binaries import archive, inventory
from hwmatrix.binaries import library as reading
from hwmatrix.binaries.elf import Import


def jar(path, files):
    with zipfile.ZipFile(path, "w") as written:
        for name, file in files.items():
            written.write(file, name)
    return path


def test_a_file_reads_the_same_on_disk_and_in_a_nested_jar(tmp_path):
    user, _ = linked_to(tmp_path, "libcublas.so.12", "libcublas.so.12")
    inner = jar(tmp_path / "inner.jar", {"a.so": user, "notes.txt": tmp_path / "map"})
    outer = jar(tmp_path / "outer.jar", {"lib/inner.jar": inner})

    def facts(files):
        return [(file.sha256(), file.scan(), file.elf.imports()) for file in files]

    on_disk = facts(inventory.native_file(user, "lib/inner.jar!/a.so"))
    assert facts(inventory.native_members(archive.members(outer, outer.name))) == on_disk
    assert Import("other", "libcublas.so.12", "libcublas.so.12") in on_disk[0][2]
    assert [member.path for member in archive.own_members(outer)] == ["lib/inner.jar"]


def test_the_headers_are_read_without_decoding_any_code(tmp_path, monkeypatch):
    monkeypatch.delattr(reading, "_count_features")
    files = inventory.native_file(linked_to(tmp_path, "libgomp.so.1", "GOMP_4.5")[0], "a.so")
    assert ["libgomp.so.1" in file.headers().needed for file in files] == [True]


@pytest.mark.parametrize(
    ("libc", "path", "platform"),
    [
        ("libc.so.6", "a.so", "linux-x86_64"),
        ("libc.musl-x86_64.so.1", "a.so", "linux-musl-x86_64"),
        ("libc.so.96.1", "OpenBSD/a.so", "openbsd-x86_64"),
        ("libc.so.96.1", "a.so", "other-x86_64"),
    ],
)
def test_the_c_library_tells_the_platform(tmp_path, libc, path, platform):
    provider = library(tmp_path, "c.so", PLAIN, "-nostdlib", f"-Wl,-soname,{libc}")
    source = "int value(void); int f(void) { return value(); }"
    user = compile_c(source, tmp_path / "a.so", "-shared", "-nostdlib", provider)
    assert [file.platform for file in inventory.native_file(user, path)] == [platform]

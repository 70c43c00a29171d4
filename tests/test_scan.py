import io
import json
import struct
import zipfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import compile_c, hwmatrix, make_wheel

from hwmatrix.commands.scan.package import scan_file
from hwmatrix.errors import InputError

LIBRARY = ("-shared", "-fPIC", "-nostdlib")
SOURCE = """
    volatile int is_supported;
    void (*kernel)(void);
    __attribute__((noinline)) void exported(void) { __asm__ volatile("%s"); }
    void dispatched(void) { __asm__ volatile("%s"); }
    __attribute__((constructor)) static void start(void) {
        if (is_supported) __asm__ volatile("%s");
        kernel = dispatched;
        exported();
    }
"""


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    source = SOURCE % ("vpaddd %ymm0, %ymm0, %ymm0", "vpaddd %zmm0, %zmm0, %zmm0", "popcnt %r11, %r11")
    return compile_c(source, tmp_path_factory.mktemp("scan") / "libfast.so", *LIBRARY)


def features(uses):
    return [use.feature for use in uses]


def jar(files):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return content.getvalue()


def class_file(version):
    return struct.pack(">IHH", 0xCAFEBABE, 0, version)


def test_load_time_code_is_kept_apart_from_guarded_and_idle_code(library):
    (found,) = scan_file(library).libraries
    assert (features(found.at_load), features(found.maybe_at_load)) == (["avx2"], ["popcnt"])
    assert found.at_load[0].symbol.startswith("exported+")
    assert found.present == {"avx2": 1, "avx512f": 1, "popcnt": 1}


def test_the_same_on_arm(tmp_path):
    source = SOURCE % (".inst 0xb8e00020", ".inst 0x2518e3e0", ".inst 0x4e809400")
    library = compile_c(source, tmp_path / "libarm.so", *LIBRARY, target="aarch64-linux-gnu.2.17")
    (found,) = scan_file(library).libraries
    assert (features(found.at_load), features(found.maybe_at_load)) == (["atomics"], ["asimddp"])
    assert "sve" in found.present


def test_a_variant_for_one_cpu_is_no_requirement_of_the_wheel(tmp_path, library):
    plain = compile_c("int work(void) { return 1; }", tmp_path / "libplain.so", *LIBRARY)
    assert scan_file(make_wheel(tmp_path, "both", {"core_avx2.so": library, "core.so": plain})).requires == []
    assert scan_file(make_wheel(tmp_path, "only", {"core_avx2.so": library})).requires == ["avx2"]


def test_symbol_versions_are_held_against_the_tag(tmp_path):
    def provider(soname, function, version):
        (tmp_path / "map").write_text(f"{version} {{ {function}; }};")
        flags = (f"-Wl,-soname,{soname}", f"-Wl,--version-script={tmp_path / 'map'}")
        return compile_c(f"void {function}(void) {{}}", tmp_path / f"{function}.so", *LIBRARY, *flags)

    providers = [
        provider("libm.so.6", "one", "GLIBC_2.34"),
        provider("libstdc++.so.6", "two", "GLIBCXX_3.4.30"),
        provider("libcudart.so.12", "three", "libcudart.so.12"),
    ]
    source = "void one(void), two(void), three(void); void use(void) { one(); two(); three(); }"
    user = compile_c(source, tmp_path / "user.so", *LIBRARY, *providers)
    wheel = make_wheel(tmp_path, "mine", {"user.so": user}, tag="py3-none-manylinux2014_x86_64")
    found = json.loads(hwmatrix("scan", wheel, "--json", cwd=tmp_path).stdout)
    assert found["cuda"] == ["libcudart.so.12"]
    assert found["problems"] == [
        "It needs glibc 2.34, but the wheel's tag promises 2.17.",
        "It needs GLIBCXX_3.4.30, but the wheel's tag allows only 3.4.19.",
    ]


def test_classes_that_an_older_jvm_never_reads_do_not_count(tmp_path, library):
    inner = jar({"B.class": class_file(55), "linux/libfast.so": library.read_bytes()})
    files = {"A.class": class_file(52), "lib/inner.jar": inner}
    files |= {"META-INF/versions/21/A.class": class_file(65), "module-info.class": class_file(61)}
    (tmp_path / "app.jar").write_bytes(jar(files))
    found = scan_file(tmp_path / "app.jar")
    assert (found.jdk, found.requires, found.libraries[0].path) == (
        "11",
        ["avx2"],
        "lib/inner.jar!/linux/libfast.so",
    )


def declaring(size):
    content = bytearray(jar({"zeros": bytes(1000)}))
    struct.pack_into("<I", content, content.rindex(b"PK\x01\x02") + 24, size)
    return content


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (jar({"A.class": class_file(52)})[:-10], "cut off or damaged"),
        (b"", "cut off or damaged"),
        (declaring(1 << 30), "past the limit of 4 GiB or 200 times its own size"),
        (jar({"a.jar": jar({"b.jar": jar({"c.jar": jar({})})})}), "past the limit of 3 levels"),
        (b"\x7fELF\x02\x01", "not a whole ELF file"),
    ],
    ids=["cut", "empty", "vast", "nested", "elf"],
)
def test_bad_files_are_refused(tmp_path, content, complaint):
    (tmp_path / "bad.jar").write_bytes(content)
    with pytest.raises(InputError, match=complaint):
        scan_file(tmp_path / "bad.jar")


@settings(max_examples=30)
@given(st.data())
def test_a_damaged_library_is_read_or_refused(library, data):
    content = bytearray(library.read_bytes())
    for _ in range(data.draw(st.integers(1, 20))):
        content[data.draw(st.integers(4, len(content) - 1))] = data.draw(st.integers(0, 255))
    library.with_name("damaged.so").write_bytes(content)
    try:
        outcome = scan_file(library.with_name("damaged.so")).file
    except InputError as refusal:
        outcome = str(refusal)
    assert outcome.startswith("damaged.so")

"""The runner `cargo`, on real Cargo projects."""

import json
import os
import platform
import re
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from support import hwmatrix, output_of_tool, path_without, run, write_files, write_project

from hwmatrix.base.workspace import cache_folder
from hwmatrix.runtimes.rust.doctests import read_results
from hwmatrix.runtimes.rust.settings import take_options

on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="it needs an x86 host")
AVX = 'unsafe { std::arch::asm!("vpxor xmm0, xmm0, xmm0", out("xmm0") _) }'
DOCS = """
    //! ```
    //! assert!(std::fs::read_to_string("Cargo.toml").unwrap().contains(env!("CARGO_PKG_NAME")));
    //! ```
    //! ```should_panic
    //! fn main() { panic!("one") }
    //! ```
    //! ```should_panic
    //! panic!("two")
    //! ```
    //! ```no_run
    //! loop {}
    //! ```
    //! ```compile_fail
    //! let x: u8 = "";
    //! ```
    //! ```ignore
    //! no Rust
    //! ```
"""


def package(name, rest="", edition=2021):
    return f'[package]\nname = "{name}"\nversion = "0.1.0"\nedition = "{edition}"\n{rest}\n'


WORKSPACE = {
    "Cargo.toml": "\ufeff"
    + package(
        "my-tool",
        """
        [workspace]
        members = ["crates/*", "xtask"]
        [features]
        extra = []
        [[bin]]
        name = "my-tool"
        path = "src/main.rs"
        [[bin]]
        name = "extra"
        path = "src/extra.rs"
        required-features = ["extra"]
        [[test]]
        name = "plain"
        harness = false
        """,
        2024,
    ).replace("\n", "\r\n"),
    ".cargo/config.toml": """
        target.x86_64-unknown-linux-gnu.runner = ["env", "--"]
        [env]
        TOP = { value = "", relative = true }
        WORD = "it's $here"
    """,
    "build.rs": """
        fn main() {
            std::fs::write(std::env::var("OUT_DIR").unwrap() + "/made.txt", "made").unwrap();
            println!("cargo:rustc-env=DATA={}", std::fs::canonicalize("data").unwrap().display());
            println!("cargo:rustc-env=PASSED_ON={}", std::env::var("A_SECRET").unwrap_or_default());
        }
    """,
    "data/a file.txt": "data",
    "src/lib.rs": DOCS
    + "    #[test] #[ignore] fn ignored() {}\n    #[test] #[should_panic] fn panics() { panic!() }",
    "src/main.rs": 'fn main() { println!("hello") }',
    "src/extra.rs": "fn main() {}",
    "tests/plain.rs": "fn main() {}",
    "tests/places.rs": """
        use std::{env, fs, path::Path, process::Command};
        fn read(top: &str, file: &str) -> String { fs::read_to_string(Path::new(top).join(file)).unwrap() }
        #[test] fn data() {
            for top in [".", env!("CARGO_MANIFEST_DIR"), env!("TOP"), &env::var("TOP").unwrap()] {
                assert_eq!(read(top, "data/a file.txt"), "data");
            }
            assert_eq!(read(env!("DATA"), "a file.txt"), read(&env::var("DATA").unwrap(), "a file.txt"));
            assert_eq!(read(env!("OUT_DIR"), "made.txt"), "made");
            assert_eq!(env::var("WORD").unwrap(), "it's $here");
            fs::write(Path::new(env!("CARGO_TARGET_TMPDIR")).join("x"), "").unwrap();
        }
        #[test] fn programs() {
            let beside = env::current_exe().unwrap().parent().unwrap().with_file_name("my-tool");
            let named = env::var("CARGO_BIN_EXE_my-tool").unwrap_or(env!("CARGO_BIN_EXE_my-tool").into());
            for program in [env!("CARGO_BIN_EXE_my-tool"), &named, beside.to_str().unwrap()] {
                assert_eq!(Command::new(program).output().unwrap().stdout, b"hello\\n");
            }
        }
    """,
    "crates/shared/Cargo.toml": package("shared", '[lib]\ncrate-type = ["lib", "cdylib"]'),
    "crates/shared/src/lib.rs": DOCS + '    #[no_mangle] pub extern "C" fn one() -> u8 { 1 }',
    "crates/macros/Cargo.toml": package("macros", "[lib]\nproc-macro = true"),
    "crates/macros/src/lib.rs": "//! ```\n//! assert!(true);\n//! ```\n#[test] fn expands() {}",
    "xtask/Cargo.toml": package("xtask"),
    "xtask/src/main.rs": "fn main() { std::process::exit(3) }",
}


def crate(folder, files, args=(), rest="", **axes):
    suite = {"suite": {"runner": "cargo", "project": "../..", "args": list(args)}, "env": {"IN_CELL": "1"}}
    write_files(folder, {"Cargo.toml": package("toy", rest), **files})
    return write_project(folder, {"s": suite}, {"py": {"files": []}}, **axes)


def outcomes(cell):
    return {test["name"]: test["outcome"] for test in cell["tests"]}


def counts(cell):
    found = list(outcomes(cell).values())
    return [found.count(each) for each in ("passed", "failed", "skipped")]


def counts_of_cargo(folder, *arguments):
    output = output_of_tool(folder, "cargo", "test", "--no-fail-fast", *arguments)
    rows = re.findall(r"(\d+) passed; (\d+) failed; (\d+) ignored", output)
    return [sum(map(int, column)) for column in zip(*rows, strict=True)]


def initialised(folder, cpus):
    assert hwmatrix("init", cwd=write_files(folder, WORKSPACE)).code == 0
    matrix = yaml.safe_load((folder / "matrix.yaml").read_text())
    matrix["matrix"]["cpu"] = cpus
    del matrix["profiles"]
    return write_files(folder, {"matrix.yaml": matrix})


def test_a_workspace_runs_as_under_cargo_and_is_signed_off(tmp_path, engine):
    folder = initialised(tmp_path / "a project", ["host"])
    passed, failed, ignored = counts_of_cargo(folder, "--workspace")
    done = run(folder, engine, env={"A_SECRET": "hunter2"})
    assert done.code == 0, done
    # Cargo counts none for tests/plain.rs.
    assert counts(done.cell("tests")) == [passed + 1, failed, ignored]
    assert outcomes(done.cell("tests"))["tests/places.rs::programs"] == "passed"

    files = cache_folder().glob("layers/test-programs-*/files/plan")
    plans = [plan for file in files if b"places.rs" in (plan := file.read_bytes())]
    assert plans
    for private in ("hunter2", tmp_path, cache_folder(), Path.home() / ".cargo", Path.home() / ".rustup"):
        assert not any(os.fsencode(private) in plan for plan in plans)

    files = [*folder.glob("target/*/release/my-tool"), *folder.glob("target/*/release/libshared.so")]
    assert len(files) == 2
    signoff = hwmatrix("signoff", *(f"--artifact={file}" for file in files), cwd=folder)
    assert signoff.code == 0, signoff


@on_x86
def test_a_workspace_is_built_for_arm(tmp_path):
    done = run(initialised(tmp_path, ["cortex-a72"]), "sandbox")
    assert done.code == 0, done
    found = outcomes(done.cell("tests"))
    assert found["tests/places.rs::programs"] == found["src/lib.rs - (line 1)"] == "passed"
    assert found["crates/macros/src/lib.rs"] == "skipped"


@on_x86
def test_each_test_has_its_own_outcome(tmp_path):
    source = f"""
        //! ```
        //! assert!(std::env::var("IN_CELL").is_ok());
        //! ```
        //! ```should_panic
        //! {AVX}; panic!()
        //! ```
        //! ```should_panic
        //! let _quiet = 1;
        //! ```
        //! ```should_panic
        //! panic!()
        //! ```
        //! ```
        //! no Rust
        //! ```
        fn nap(time: u64) {{ std::thread::sleep(std::time::Duration::from_millis(time)) }}
        #[test] fn a_neighbour() {{ nap(500) }}
        #[test] fn avx() {{ nap(50); {AVX} }}
        #[test] fn avx_is_in_its_name() {{}}
        #[test] fn exits() {{ std::process::exit(0) }}
        #[test] fn fails() {{ panic!("a \\"reason\\"") }}
        #[test] fn slow() {{ panic!() }}
        #[test] fn z_last() {{}}
    """
    files = {"src/lib.rs": source, "tests/later.rs": "#[test] fn runs() {}"}
    args = ["-q", "--", "--skip", "slow", "--test-threads", "2"]
    cell = run(crate(tmp_path, files, args, cpu="Nehalem"), "sandbox").cell("s")
    assert outcomes(cell) == {
        "src/lib.rs - (line 1)": "passed",
        "src/lib.rs - (line 4)": "crashed",
        "src/lib.rs - (line 7)": "failed",
        "src/lib.rs - (line 10)": "passed",
        "src/lib.rs - (line 13)": "failed",
        "src/lib.rs::a_neighbour": "passed",
        "src/lib.rs::avx": "crashed",
        "src/lib.rs::avx_is_in_its_name": "passed",
        "src/lib.rs::exits": "crashed",
        "src/lib.rs::fails": "failed",
        "src/lib.rs::z_last": "passed",
        "tests/later.rs::runs": "passed",
    }
    assert 'a "reason"' in [test.get("message") for test in cell["tests"]]
    assert (cell["verdict"], cell["diagnosis"]["feature"]) == ("fail", "avx")
    blamed = {test["name"] for test in cell["tests"] if test.get("signal") == "SIGILL"}
    assert blamed == {"src/lib.rs::avx", "src/lib.rs - (line 4)"}


@on_x86
def test_a_change_of_flags_shows_on_an_older_cpu(tmp_path):
    source = "#[test] fn adds() { assert_eq!(std::hint::black_box(1.5f64) + 1.0, 2.5) }"
    folder = crate(tmp_path / "project", {"src/lib.rs": source}, cpu="Nehalem")
    assert hwmatrix("run", "--engine", "sandbox", cwd=folder).code == 0
    by_variable = hwmatrix(
        "run", "--engine", "sandbox", cwd=folder, env={"RUSTFLAGS": "-Ctarget-cpu=haswell"}
    )
    assert by_variable.cell("s")["diagnosis"]["feature"] in ("avx", "avx2")
    write_files(tmp_path, {".cargo/config.toml": '[build]\nrustflags = ["-C", "target-cpu=haswell"]'})
    from_above = hwmatrix("run", "--engine", "sandbox", cwd=folder)
    assert from_above.cell("s")["diagnosis"]["feature"] in ("avx", "avx2")


def test_a_later_build_compiles_what_changed_and_nothing_else(tmp_path):
    log = tmp_path / "builds"
    script = f"""
        fn main() {{
            println!("cargo:rerun-if-changed=build.rs");
            let earlier = std::fs::read_to_string("{log}").unwrap_or_default();
            std::fs::write("{log}", earlier + "x").unwrap();
        }}
    """
    folder = crate(tmp_path / "project", {"build.rs": script, "src/lib.rs": "#[test] fn old() {}"})
    assert outcomes(run(folder, "sandbox").cell("s")) == {"src/lib.rs::old": "passed"}
    os.utime(write_files(folder, {"src/lib.rs": "#[test] fn new() {}"}) / "src/lib.rs", (1, 1))
    assert outcomes(run(folder, "sandbox").cell("s")) == {"src/lib.rs::new": "passed"}
    assert log.read_text() == "x"


def test_tests_that_are_only_compiled_are_never_green(tmp_path):
    source = '//! ```no_run\n//! loop {}\n//! ```\n//! ```compile_fail\n//! let x: u8 = "";\n//! ```'
    done = run(crate(tmp_path, {"src/lib.rs": source}), "sandbox")
    assert done.cell("s")["verdict"] == "fail"
    assert "no test passed" in done.stdout


def test_the_lock_holds_the_toolchain_and_the_crates(tmp_path):
    source = '#[test] fn has_the_old() { assert!(include_str!("../Cargo.lock").contains("\\"1.0.5\\"")) }'
    folder = crate(tmp_path, {"src/lib.rs": source}, rest='[dependencies]\nitoa = "=1.0.5"')
    assert hwmatrix("lock", cwd=folder).code == 0
    layers = json.loads((folder / "matrix.lock").read_text())["layers"].values()
    pins = {name: pin for layer in layers for name, pin in layer["pins"].items()}
    assert pins["crates:itoa"] == "1.0.5"
    assert "toolchain:rust" in pins
    write_files(folder, {"Cargo.toml": package("toy", '[dependencies]\nitoa = "1"')})
    done = run(folder, "sandbox")
    assert done.code == 0, done
    assert not (folder / "Cargo.lock").exists()


@pytest.mark.slow
def test_a_harness_that_imitates_libtest_has_its_own_counts(tmp_path):
    source = """
        use libtest_mimic::{run, Arguments, Trial};
        fn main() {
            let tests = vec![Trial::test("a", || Ok(())), Trial::test("b", || Err("no".into()))];
            run(&Arguments::from_args(), tests).exit()
        }
    """
    rest = '[dev-dependencies]\nlibtest-mimic = "=0.8.1"\n[[test]]\nname = "own"\nharness = false'
    cell = run(crate(tmp_path, {"tests/own.rs": source}, rest=rest), "sandbox").cell("s")
    assert outcomes(cell) == {"tests/own.rs::a": "passed", "tests/own.rs::b": "failed"}


@pytest.mark.slow
@pytest.mark.parametrize("lacking", [(), ("cc", "gcc", "clang", "cargo")])
def test_a_shared_library_that_a_build_script_compiles_is_found(tmp_path, lacking):
    files = {
        "one.c": "int one(void) { return 1; }",
        "build.rs": """
            fn main() {
                let out = std::env::var("OUT_DIR").unwrap();
                let mut compiler = cc::Build::new().get_compiler().to_command();
                compiler.args(["-shared", "one.c", "-o", &format!("{out}/libone.so")]).status().unwrap();
                println!("cargo:rustc-link-search=native={out}\\ncargo:rustc-link-lib=one");
            }
        """,
        "src/lib.rs": """
            //! ```
            //! assert_eq!(unsafe { toy::one() }, 1);
            //! ```
            extern "C" { pub fn one() -> i32; }
            #[test] fn calls() { assert_eq!(unsafe { one() }, 1) }
        """,
    }
    folder = crate(
        tmp_path / "project", files, rest='[build-dependencies]\ncc = "1"', cpu=["host", "cortex-a72"]
    )
    done = run(folder, "sandbox", env={"PATH": path_without(tmp_path / "bin", *lacking)} if lacking else {})
    assert [counts(cell) for cell in done.cells] == [[2, 0, 0]] * 2, done


def test_tests_that_cargo_keeps_on_the_host_are_an_error(tmp_path):
    args = ["--config", f"target.{platform.machine()}-unknown-linux-gnu.runner='env'"]
    cell = run(crate(tmp_path, {"src/lib.rs": "#[test] fn a() {}"}, args), "sandbox").cell("s")
    assert cell["verdict"] == "error"
    assert "did not hand over the tests of src/lib.rs" in cell["reason"]


@pytest.mark.slow
def test_a_toolchain_file_is_followed_without_rustup(tmp_path):
    files = {"src/lib.rs": DOCS, "rust-toolchain.toml": '[toolchain]\nchannel = "1.80"'}
    cell = run(crate(tmp_path, files), "sandbox").cell("s")
    assert (cell["verdict"], counts(cell)) == ("pass", [5, 0, 1])
    assert cell["resolved"]["cargo"]["version"].startswith("1.80.")


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"src/lib.rs": "#[test] fn a() { missing() }"}, "cannot find function `missing`"),
        ({"Cargo.toml": "[package"}, "Cargo.toml: Expected ']'"),
        ({"rust-toolchain": "nightly-2020-01-01"}, "rustup toolchain install nightly-2020-01-01"),
        ({".cargo/config.toml": 'build.target = "wasm32-wasip1"'}, "wasm32-wasip1, which no cell runs"),
    ],
)
def test_a_build_that_cannot_work_names_the_cause(tmp_path, files, message):
    cell = run(crate(tmp_path, {"src/lib.rs": "", **files}), "sandbox").cell("s")
    assert cell["verdict"] == "error"
    assert message in cell["reason"]


def test_init_follows_the_default_members(tmp_path):
    files = {"Cargo.toml": '[workspace]\nmembers = ["a", "b"]\ndefault-members = ["b"]'}
    for name in "ab":
        files |= {
            f"{name}/Cargo.toml": package(name),
            f"{name}/src/main.rs": "fn main() {} #[test] fn t() {}",
        }
    assert "run `hwmatrix init` in" in hwmatrix("init", cwd=write_files(tmp_path, files) / "a").stderr
    assert hwmatrix("init", cwd=tmp_path).code == 0
    done = run(tmp_path, "sandbox", "--profile", "quick")
    assert list(outcomes(done.cell("tests", cpu="host"))) == ["b/src/main.rs::t"]
    assert [file.name for file in tmp_path.glob("target/*/release/*")] == ["b"]

    suite = {"runner": "cargo", "project": "../..", "paths": "../../a"}
    write_files(tmp_path, {"scenarios/tests/scenario.yaml": {"frameworks": "*", "suite": suite}})
    done = run(tmp_path, "sandbox", "--only", "cpu=host")
    assert list(outcomes(done.cell("tests"))) == ["a/src/main.rs::t"]


WORDS = st.lists(st.sampled_from(["--target-dir", "--features=a=b", "x", "", "-q"]))


@given(WORDS, WORDS, st.booleans())
def test_an_option_is_taken_only_before_the_dashes(before, after, is_joined):
    option = ["--target=t"] if is_joined else ["--target", "t"]
    words = [*before, *option, "--", *option, *after]
    assert take_options(words, ["--target"]) == (["t"], [*before, "--", *option, *after])


ENDINGS = {
    "exit": " ... FAILED",
    "failed": " ... FAILED",
    "panic": " ... ok",
    "compiled": " - compile fail ... ok",
    "skipped": " ... ignored",
}


@given(st.lists(st.tuples(st.text("ab <>:,.-/'é", min_size=1), st.sampled_from(sorted(ENDINGS)))))
def test_rustdocs_results_are_read_whatever_the_names(tests):
    named = [(f"{name} (line {line})", kind, line) for line, (name, kind) in enumerate(tests)]
    lines = [
        "",
        *(f"test {name}{ENDINGS[kind]}" for name, kind, _ in named),
        "",
        "successes:",
        "",
        "failures:",
    ]
    for name, kind, line in named:
        report = f"hwmatrix captured s{line}" if kind == "exit" else "test quoted ... ok"
        lines += [f"---- {name} stdout ----", report, ""] * (kind in ("exit", "failed"))
    assert [test[:3] for test in read_results("\n".join(lines), Path())] == [
        (name, kind, Path(f"s{line}/program") if kind == "exit" else None) for name, kind, line in named
    ]

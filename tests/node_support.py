"""What the tests of Node.js share: tarballs, and a real addon."""

import gzip
import io
import json
import tarfile
from pathlib import Path

from support import compile_c

ADDON = """
    typedef void *(*callback)(void *, void *);
    int napi_create_int32(void *, int, void **);
    int napi_create_function(void *, const char *, long, callback, void *, void **);
    int napi_set_named_property(void *, void *, const char *, void *);

    static void *plain(void *env, void *call) {
        void *answer;
        napi_create_int32(env, ANSWER, &answer);
        return answer;
    }
    static void *avx(void *env, void *call) {
        __asm__ volatile("vxorps %ymm0, %ymm0, %ymm0; vzeroupper");
        return plain(env, call);
    }
    static void add(void *env, void *exports, const char *name, callback code) {
        void *function;
        napi_create_function(env, name, -1, code, 0, &function);
        napi_set_named_property(env, exports, name, function);
    }
    void *napi_register_module_v1(void *env, void *exports) {
        add(env, exports, "plain", plain);
        add(env, exports, "avx", avx);
        return exports;
    }
"""


def make_addon(folder, *flags, answer=42):
    """An addon with the functions `plain` and `avx`, which both return the answer."""
    return compile_c(ADDON, folder / f"addon{answer}.node", "-shared", "-fPIC", f"-DANSWER={answer}", *flags)


def make_tarball(folder, name, files, version="1.0.0", **fields):
    about, packed = json.dumps({"name": name, "version": version, **fields}), io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as tar:
        for path, content in ({"package.json": about} | files).items():
            data = content.read_bytes() if isinstance(content, Path) else content.encode()
            member = tarfile.TarInfo(f"package/{path}")
            member.size, member.mode = len(data), 0o755
            tar.addfile(member, io.BytesIO(data))
    folder.mkdir(parents=True, exist_ok=True)
    (folder / f"{name}-{version}.tgz").write_bytes(gzip.compress(packed.getvalue(), mtime=0))
    return folder / f"{name}-{version}.tgz"


def javascript(code, file="repro.js", **keys):
    return {"run": file, "files": {file: code}, **keys}

"""The stand-in CUDA libraries report errors as NVIDIA documents, and a real GPU gets its devices."""

import json
import os

import pytest
from support import python, run, write_project

from hwmatrix.errors import UnavailableError
from hwmatrix.isa.cpu import parse_cpu
from hwmatrix.layers.cuda import nvidia

CALLS = """
    import ctypes as c, json, threading
    runtime, driver = c.CDLL("libcudart.so.12"), c.CDLL("libcuda.so.1")
    peek, take = runtime.cudaPeekAtLastError, runtime.cudaGetLastError
    place, name, elsewhere = c.pointer(c.c_void_p()), c.create_string_buffer(5), []
    seen = {"at first": [take()], "too much": [runtime.cudaMalloc(place, c.c_size_t(1 << 50))]}
    thread = threading.Thread(target=lambda: elsewhere.append(take()))
    thread.start(), thread.join()
    seen["other thread"] = elsewhere
    seen["after a success"] = [runtime.cudaSetDevice(0), peek(), peek(), take(), take()]
    seen["asked for"] = [runtime.cudaDeviceSynchronize(), take(), take()]
    seen["second device"] = [runtime.cudaSetDevice(1), take(), driver.cuDeviceGet(place, 1)]
    seen["older runtime"] = [c.CDLL("libcudart.so.11.0").cudaGetDeviceProperties(name, 1), take()]
    seen["null"] = [runtime.cudaGetDeviceCount(None), take(), driver.cuDriverGetVersion(None)]
    seen["direction"] = [runtime.cudaMemcpy(name, name, c.c_size_t(1), 9), take()]
    seen["flags"] = [driver.cuInit(1), driver.cuInit(0)]
    seen["short name"] = [driver.cuDeviceGetName(name, 5, 0), name.value.decode()]
    print(json.dumps(seen))
"""


@pytest.mark.engine
def test_the_stand_ins_keep_and_clear_errors(tmp_path):
    scenario = python(CALLS, cuda_errors={"cudaDeviceSynchronize": 801})
    cell = run(write_project(tmp_path, {"calls": scenario}, cuda="simulated"), "sandbox").cell("calls")
    assert cell["verdict"] == "pass", cell
    assert json.loads(cell["output"]) == {
        "at first": [0],
        "too much": [2],
        "other thread": [0],
        "after a success": [0, 2, 2, 2, 0],
        "asked for": [801, 801, 0],
        "second device": [101, 101, 101],
        "older runtime": [101, 0],
        "null": [1, 1, 1],
        "direction": [21, 21],
        "flags": [1, 0],
        "short name": [0, "hwma"],
    }


def test_the_memory_device_is_made_before_a_gpu_cell(tmp_path, monkeypatch):
    (tmp_path / "nvidia0").symlink_to("/dev/null")
    monkeypatch.setattr(nvidia, "_DEVICES", tmp_path)
    monkeypatch.setattr(nvidia, "_host_driver", lambda: {"libcuda.so.1": tmp_path})
    monkeypatch.setenv("PATH", f"{tmp_path}/bin{os.pathsep}{os.defpath}")
    program = tmp_path / "bin" / "nvidia-modprobe"
    program.parent.mkdir()
    program.write_text("#!/bin/sh\nexit 1\n")
    program.chmod(0o755)
    with pytest.raises(UnavailableError, match="sudo nvidia-modprobe -u"):
        nvidia.require_gpu(parse_cpu("host"))

    program.write_text(f'#!/bin/sh\n[ "$*" = "-u -c=0" ] && ln -s /dev/null {tmp_path}/nvidia-uvm\n')
    nvidia.require_gpu(parse_cpu("host"))
    assert [device.name for device in nvidia.gpu_devices()] == ["nvidia-uvm", "nvidia0"]

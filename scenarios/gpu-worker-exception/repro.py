"""Runs one operator on gpu(0) through MXNet's C API, which is the same from 1.3 to 1.9."""

import ctypes
import sysconfig
from pathlib import Path

mxnet = ctypes.CDLL(str(Path(sysconfig.get_path("purelib"), "mxnet", "libmxnet.so")))
mxnet.MXGetLastError.restype = ctypes.c_char_p


def strings(*texts):
    return (ctypes.c_char_p * len(texts))(*(text.encode() for text in texts))


operator, outputs, output_count = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_int()
assert mxnet.NNGetOpHandle(b"_zeros", ctypes.byref(operator)) == 0
keys, values = strings("shape", "ctx"), strings("(2, 2)", "gpu(0)")
failed = (
    mxnet.MXImperativeInvoke(
        operator, 0, None, ctypes.byref(output_count), ctypes.byref(outputs), len(keys), keys, values
    )
    or mxnet.MXNDArrayWaitAll()
)
print(f"MXNet returned an error: {mxnet.MXGetLastError().decode()}" if failed else "the operator ran")
mxnet.MXNotifyShutdown()
print("the process survived")

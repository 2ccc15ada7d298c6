"""List the GPUs that the driver shows this process. If they are the UUIDs given, run a real kernel on each."""

from __future__ import annotations

import ctypes
import importlib.util
import json
import sys
import uuid
from typing import Any

NO_DEVICE = 100
ANSWER = 42

# The driver compiles PTX for whatever GPU it has, so this needs no toolkit.
PTX = b"""
.version 6.0
.target sm_50
.address_size 64
.visible .entry answer(.param .u64 out)
{
    .reg .b32 %value;
    .reg .b64 %address;
    ld.param.u64 %address, [out];
    cvta.to.global.u64 %address, %address;
    mov.u32 %value, 42;
    st.global.u32 [%address], %value;
    ret;
}
"""


class Driver:
    def __init__(self) -> None:
        self.library = ctypes.CDLL("libcuda.so.1")

    def call(self, name: str, *arguments: Any) -> None:
        code = getattr(self.library, name)(*arguments)
        if code:
            raise RuntimeError(f"{name} returned CUDA error {code}")

    def devices(self) -> list[ctypes.c_int]:
        if self.library.cuInit(0) == NO_DEVICE:
            return []
        self.call("cuInit", 0)
        count = ctypes.c_int()
        self.call("cuDeviceGetCount", ctypes.byref(count))
        devices = [ctypes.c_int() for _ in range(count.value)]
        for ordinal, device in enumerate(devices):
            self.call("cuDeviceGet", ctypes.byref(device), ordinal)
        return devices

    def cuda(self) -> int:
        """The newest major release of CUDA that it serves."""
        version = ctypes.c_int()
        self.call("cuDriverGetVersion", ctypes.byref(version))
        return version.value // 1000

    def uuid(self, device: ctypes.c_int) -> str:
        raw = ctypes.create_string_buffer(16)
        self.call("cuDeviceGetUuid", raw, device)
        return f"GPU-{uuid.UUID(bytes=raw.raw)}"

    def answer(self, device: ctypes.c_int) -> int:
        context, module, kernel = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_void_p()
        address, value, four = ctypes.c_uint64(), ctypes.c_int(), ctypes.c_size_t(4)
        self.call("cuDevicePrimaryCtxRetain", ctypes.byref(context), device)
        self.call("cuCtxSetCurrent", context)
        self.call("cuModuleLoadData", ctypes.byref(module), PTX)
        self.call("cuModuleGetFunction", ctypes.byref(kernel), module, b"answer")
        self.call("cuMemAlloc_v2", ctypes.byref(address), four)
        parameters = (ctypes.c_void_p * 1)(ctypes.addressof(address))
        self.call("cuLaunchKernel", kernel, 1, 1, 1, 1, 1, 1, 0, None, parameters, None)
        self.call("cuMemcpyDtoH_v2", ctypes.byref(value), address, four)
        return value.value


def answers(driver: Driver, devices: list[ctypes.c_int]) -> list[int]:
    """torch's own kernels are the ones that may be missing for this GPU, so use them where the cell has them."""
    if importlib.util.find_spec("torch"):
        import torch

        if torch.version.cuda:
            return [int(torch.ones(ANSWER, device=f"cuda:{index}").sum().item()) for index in range(len(devices))]
    return [driver.answer(device) for device in devices]


def check(leased: list[str]) -> dict[str, Any]:
    report: dict[str, Any] = {}
    try:
        driver = Driver()
        with open("/proc/self/maps") as maps:
            report["library"] = next((line[line.index("/") :].strip() for line in maps if "/libcuda.so" in line), None)
        devices = driver.devices()
        report["uuids"] = [driver.uuid(device) for device in devices]
        report["cuda"] = driver.cuda()
        if leased and sorted(leased) == sorted(report["uuids"]) and set(answers(driver, devices)) != {ANSWER}:
            report["error"] = "a kernel gave a wrong answer"
    except Exception as error:
        report["error"] = str(error).strip().partition("\n")[0] or type(error).__name__
    return report


if __name__ == "__main__":
    print("\n" + json.dumps(check(sys.argv[1:])))

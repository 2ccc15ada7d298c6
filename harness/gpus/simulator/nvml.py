"""libnvidia-ml, which lists every device whatever CUDA_VISIBLE_DEVICES says, and survives a fork."""

from __future__ import annotations

import ctypes
from ctypes import c_int, c_uint

from . import machine
from .exports import POINTER, SUCCESS, Library, Status, export

UNINITIALIZED, INVALID_ARGUMENT, NOT_SUPPORTED, NOT_FOUND, INSUFFICIENT_SIZE = 1, 2, 3, 6, 7

_FIRST_HANDLE = 0x1000


class Nvml(Library):
    prefix = "nvml"
    invalid_argument = INVALID_ARGUMENT
    not_supported = NOT_SUPPORTED

    _users = 0

    def _uuids(self) -> list[str]:
        if not self._users:
            raise Status(UNINITIALIZED)
        return self.machine.uuids

    def _index(self, handle: int | None) -> int:
        index = (handle or 0) - _FIRST_HANDLE
        if not 0 <= index < len(self._uuids()):
            raise Status(INVALID_ARGUMENT)
        return index

    def _text(self, out: int, room: int, text: str) -> int:
        self._uuids()
        return self.put(out, ctypes.create_string_buffer(text.encode())) if len(text) < room else INSUFFICIENT_SIZE

    @export("nvmlInit nvmlInit_v2 nvmlInitWithFlags")
    def init(self) -> int:
        self._users += 1
        return SUCCESS

    @export("nvmlShutdown")
    def shutdown(self) -> int:
        self._uuids()
        self._users -= 1
        return SUCCESS

    @export("nvmlSystemGetDriverVersion", POINTER, c_uint)
    def driver(self, out: int, room: int) -> int:
        return self._text(out, room, machine.DRIVER)

    @export("nvmlSystemGetCudaDriverVersion nvmlSystemGetCudaDriverVersion_v2", POINTER)
    def driver_cuda(self, out: int) -> int:
        return self.put(out, c_int(machine.DRIVER_CUDA))

    @export("nvmlDeviceGetCount nvmlDeviceGetCount_v2", POINTER)
    def count(self, out: int) -> int:
        return self.put(out, c_uint(len(self._uuids())))

    @export("nvmlDeviceGetHandleByIndex nvmlDeviceGetHandleByIndex_v2", c_uint, POINTER)
    def by_index(self, index: int, out: int) -> int:
        self._index(_FIRST_HANDLE + index)
        return self.put(out, POINTER(_FIRST_HANDLE + index))

    @export("nvmlDeviceGetHandleByUUID", ctypes.c_char_p, POINTER)
    def by_uuid(self, uuid: bytes, out: int) -> int:
        if uuid.decode() not in self._uuids():
            return NOT_FOUND
        return self.put(out, POINTER(_FIRST_HANDLE + self._uuids().index(uuid.decode())))

    @export("nvmlDeviceGetIndex", POINTER, POINTER)
    def index(self, handle: int, out: int) -> int:
        return self.put(out, c_uint(self._index(handle)))

    @export("nvmlDeviceGetUUID", POINTER, POINTER, c_uint)
    def uuid(self, handle: int, out: int, room: int) -> int:
        return self._text(out, room, self._uuids()[self._index(handle)])

    @export("nvmlDeviceGetName", POINTER, POINTER, c_uint)
    def name(self, handle: int, out: int, room: int) -> int:
        self._index(handle)
        return self._text(out, room, machine.NAME)

    @export("nvmlDeviceGetCudaComputeCapability", POINTER, POINTER, POINTER)
    def capability(self, handle: int, major: int, minor: int) -> int:
        self._index(handle)
        self.put(major, c_int(machine.CAPABILITY[0]))
        return self.put(minor, c_int(machine.CAPABILITY[1]))

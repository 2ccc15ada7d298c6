"""The driver's behaviour, stated once. It runs against the simulator always, and the real driver where there is one."""

import json
import os
import subprocess
import sys
import textwrap

import pytest

from harness.gpus import simulation
from harness.gpus.discover import discover
from harness.runtimes.process import scratch_folder

PRELUDE = """
import ctypes, json, os, uuid
import pynvml
cuda = ctypes.CDLL("libcuda.so.1")

def count():
    out = ctypes.c_int(-1)
    return cuda.cuDeviceGetCount(ctypes.byref(out)), out.value

def seen():
    if cuda.cuInit(0):
        return []
    found = []
    for ordinal in range(count()[1]):
        device, raw = ctypes.c_int(), ctypes.create_string_buffer(16)
        assert cuda.cuDeviceGet(ctypes.byref(device), ordinal) == cuda.cuDeviceGetUuid(raw, device) == 0
        found.append(f"GPU-{uuid.UUID(bytes=raw.raw)}")
    return found

def listed():
    pynvml.nvmlInit()
    handles = map(pynvml.nvmlDeviceGetHandleByIndex, range(pynvml.nvmlDeviceGetCount()))
    return [pynvml.nvmlDeviceGetUUID(handle) for handle in handles]

def forked(function):
    reading, writing = os.pipe()
    if os.fork() == 0:
        os.write(writing, json.dumps(function()).encode())
        os._exit(0)
    return json.loads(os.read(reading, 65536))
"""


class Driver:
    def __init__(self, variables):
        self.variables = variables
        self.uuids = self.ask("listed()")

    def ask(self, expression, visible=None, first=""):
        env = self.variables | {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
        env |= {} if visible is None else {"CUDA_VISIBLE_DEVICES": visible}
        code = f"{PRELUDE}\n{textwrap.dedent(first)}\nprint(json.dumps({expression}))"
        return json.loads(subprocess.run([sys.executable, "-c", code], env=env, capture_output=True, check=True).stdout)

    def needs(self, count):
        if len(self.uuids) < count:
            pytest.skip(f"This rule needs {count} GPUs.")


@pytest.fixture(scope="module", params=["simulated", pytest.param("real", marks=pytest.mark.hardware)])
def driver(request):
    if request.param == "real":
        if not discover().gpus:
            pytest.skip("This machine has no NVIDIA GPU.")
        yield Driver({name: os.environ[name] for name in ["LD_LIBRARY_PATH"] if name in os.environ})
        return
    with scratch_folder() as scratch:
        yield Driver(simulation.prepare(3, scratch, str))
        assert simulation.marks(scratch) == []


def test_with_the_variable_unset_cuda_sees_what_nvml_lists(driver):
    assert driver.ask("seen()") == driver.uuids != []


def test_nothing_works_before_cuinit(driver):
    assert driver.ask("count()[0]") == 3


def test_an_empty_variable_hides_every_device(driver):
    assert driver.ask("cuda.cuInit(0)", visible="") == 100


def test_indexes_choose_and_order_devices(driver):
    driver.needs(2)
    assert driver.ask("seen()", visible="1,0") == [driver.uuids[1], driver.uuids[0]]


@pytest.mark.parametrize("invalid", ["-1", "99", "nonsense", "GPU-ffffffff"])
def test_an_invalid_entry_cuts_the_list(driver, invalid):
    assert driver.ask("seen()", visible=f"0,{invalid},1") == driver.uuids[:1]


def test_a_duplicate_empties_the_list(driver):
    assert driver.ask("seen()", visible="0,0") == []


@pytest.mark.parametrize("length", [12, None])
def test_a_uuid_or_a_unique_start_of_one_names_a_device(driver, length):
    assert driver.ask("seen()", visible=driver.uuids[-1][:length]) == driver.uuids[-1:]


def test_the_variable_is_read_once_when_the_driver_starts(driver):
    first = """
        os.environ["CUDA_VISIBLE_DEVICES"] = "0"
        cuda.cuInit(0)
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    """
    assert driver.ask("seen()", visible="", first=first) == driver.uuids[:1]


def test_an_ordinal_past_the_last_is_invalid(driver):
    assert driver.ask("cuda.cuDeviceGet(ctypes.byref(ctypes.c_int()), 1)", visible="0", first="cuda.cuInit(0)") == 101


def test_a_child_forked_after_cuinit_gets_error_3_and_its_parent_goes_on(driver):
    assert driver.ask("[forked(lambda: cuda.cuInit(0)), seen()]", first="cuda.cuInit(0)") == [3, driver.uuids]


def test_a_child_forked_before_cuinit_works_even_after_nvml(driver):
    assert driver.ask("forked(seen)", first="listed()") == driver.uuids


def test_nvml_ignores_the_variable(driver):
    assert driver.ask("listed()", visible="") == driver.uuids


def test_nvml_needs_its_own_init(driver):
    assert driver.ask("ctypes.CDLL('libnvidia-ml.so.1').nvmlDeviceGetCount_v2(ctypes.byref(ctypes.c_uint()))") == 1

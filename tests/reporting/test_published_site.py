"""The site of our own report, used as a stranger with an error would use it."""

import re

import pytest
from playwright.sync_api import expect

from harness.api import reports
from harness.known_faults import catalogue
from harness.system import disk
from tests.reporting.browsing import chips, search

pytestmark = [pytest.mark.browser, pytest.mark.xdist_group("published site")]

PHONE = {"width": 360, "height": 700}

# Each error as other machines, launchers and people would give it, and the fault that must come first.
PASTES = {
    "lightning-uuids": [
        "no supported GPU backend found",
        """Traceback (most recent call last):
          File "/scratch/u17/train.py", line 88, in <module>
            trainer = pl.Trainer(accelerator="gpu", devices=4)
          File "/opt/conda/lib/python3.10/site-packages/pytorch_lightning/trainer/trainer.py", line 406, in __init__
            self._accelerator_connector = AcceleratorConnector(
        lightning_lite.utilities.exceptions.MisconfigurationException: No supported gpu backend found!
        srun: error: node-031: task 0: Exited with exit code 1""",
        "Error in call to target 'Trainer':\nMisconfigurationException('No supported gpu backend found!')",
        "│ MisconfigurationException: No supported gpu │\n│ backend found! │\nLightning 1.8.3",
    ],
    "lightning-forked-count": [
        "\x1b[0;31mMisconfigurationException\x1b[0m: No supported gpu backend found!\nin a Jupyter notebook",
        "No supported gpu backend found! PyTorch Lightning Version: 1.7.7, PyTorch Version: 1.11",
        "No supported gpu backend found! pytorch_lightning 1.7.7 torch 1.12.1",
    ],
    "lightning-mig": [
        "CUDA_VISIBLE_DEVICES=MIG-4f1c0a77-21\nMisconfigurationException: No supported gpu backend found!"
    ],
    "forked-ranks": [
        "RuntimeError: Cannot re-initialize CUDA in forked subprocess. To use CUDA with multiprocessing, you must...",
        "ValueError: ProcessGroupNCCL is only supported with GPUs, no GPUs found!",
    ],
    "ddp-visible-devices": [
        "RuntimeError: cuda runtime error (101) : invalid device ordinal at /pytorch/torch/csrc/cuda/Module.cpp:59",
        "THCudaCheck FAIL file=/opt/build/Module.cpp line=37 error=10 : invalid device ordinal",
        "[rank3]: torch.AcceleratorError: CUDA error: invalid device ordinal\n[rank3]: GPU device may be out of range",
    ],
    "ddp-chosen-devices": ["RuntimeError: CUDA error: invalid device ordinal with pytorch_lightning==1.0.3"],
    "link-stub": [
        "2022-05-15 09:41:07.118: E external/org_tensorflow/tensorflow/stream_executor/cuda/cuda_driver.cc:271] "
        "failed call to cuInit: UNKNOWN ERROR (34)",
        "RuntimeError: Backend 'gpu' failed to initialize: FAILED_PRECONDITION: No visible GPU devices.",
        "WARNING:absl:No GPU/TPU found, falling back to CPU. (Set TF_CPP_MIN_LOG_LEVEL=0 and rerun for more info.)",
        "gpu-node-7:90211:90217 [0] init.cc:255 NCCL WARN Cuda failure 'CUDA driver is a stub library'",
        "UserWarning: CUDA initialization: Unexpected error from cudaGetDeviceCount(). Error 34: CUDA driver is a stub",
    ],
    "ray-address": [
        "ValueError: invalid literal for int() with base 10: '10.140.1.112'",
        """  File "/home/ann/env/lib/python3.7/site-packages/ray/_private/services.py", line 444, in address_to_ip
            port = int(address_parts[-1])
        ValueError: invalid literal for int() with base 10: 'head-node'""",
    ],
    "windows-rendezvous": [
        "RuntimeError: No rendezvous handler for env://",
        '  File "C:\\env\\site-packages\\torch\\distributed\\rendezvous.py", line 82, in rendezvous\r\n'
        '    raise RuntimeError("No rendezvous handler for {}://".format(result.scheme))\r\n'
        "RuntimeError: No rendezvous handler for env://\r\n",
        "no rendezvous handler",
    ],
    "horovod-serial": [
        "ImportError: Extension horovod.torch has not been built",
        "[1,0]<stderr>:DEEPMD WARNING Switch to serial execution due to lack of horovod module.",
        "WARNING:root:switch to serial execution due to the lack of horovod",
        "Extension horovod.tensorflow has not been built: /x/y/mpi_lib.cpython-39-x86_64-linux-gnu.so not found",
    ],
    "static-nccl": [
        "$ horovodrun -np 2 dp train input.json\n"
        "[1] c94b7a81:36:37 [1] init.cc:255 NCCL WARN Cuda failure 'CUDA driver is a stub library'",
        "tensorflow.python.framework.errors_impl.UnknownError: ncclCommInitRank failed: unhandled cuda error",
    ],
    "second-node": ['  File "/a/b/ddp.py", line 114, in _call_children_scripts\n    assert self.global_rank == 0'],
}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("published")
    reports.report(disk.PACKAGE.parent / "reports/report.json", format="html", out=folder)
    return folder


@pytest.mark.parametrize("name", PASTES)
def test_a_pasted_error_lands_on_its_cure(visit, name):
    page = visit()
    first = page.locator(".answer").first
    for text in PASTES[name]:
        search(page, "")
        search(page, text)
        expect(first, text).to_have_attribute("data-fault", name)
        expect(first.locator(".cure"), text).to_have_text(catalogue.built_in()[name].cure.replace("`", ""))
        expect(first.locator(".cure")).to_be_in_viewport()


def test_an_error_that_we_never_saw_finds_no_cure(visit):
    page = visit()
    for text in (
        "RuntimeError: CUDA error: an illegal memory access was encountered",
        "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 20.00 MiB. GPU 0 has a total capacity of 15 GiB",
        """Traceback (most recent call last):
          File "/srv/train.py", line 3, in <module>
            if self.global_rank == 0:
        ZeroDivisionError: division by zero""",
    ):
        search(page, "")
        search(page, text)
        expect(page.locator("#found"), text).to_have_text("Nothing in this report matches that.")


def test_a_cure_is_in_doubt_unless_more_than_a_common_message_points_to_it(visit):
    page = visit()
    first = page.locator(".answer").first
    for text, doubt in {
        "ValueError: invalid literal for int() with base 10: 'abc'": "Only the message matches",
        "failed call to cuInit: UNKNOWN ERROR (303)": "Only the message matches",
        "No supported gpu backend found! lightning 2.6.6": "your versions aren't among",
        "out of range": "only a part",
    }.items():
        search(page, "")
        search(page, text)
        expect(first.locator(".doubt"), text).to_contain_text(doubt)
    for text in ("failed call to cuInit: UNKNOWN ERROR (34)", "invalid device ordinal, Lightning 0.9.0"):
        search(page, "")
        search(page, text)
        expect(first.locator(".cure"), text).to_be_visible()
        expect(first.locator(".doubt"), text).to_have_count(0)
    for text in ("CUDA error", "not found"):
        search(page, "")
        search(page, text)
        expect(page.locator("#found")).to_be_visible()
        expect(page.locator(".cure"), text).to_have_count(0)


def test_no_versions_are_offered_that_the_cure_warns_against(visit):
    answer = visit("q=invalid+device+ordinal").locator(".answer").first
    answer.get_by_text("Install versions that passed").click()
    expect(answer.locator(".install strong").first).to_have_text("cu102, torch 1.6.0, pytorch-lightning 1.0.4")


def test_the_way_out_of_the_mig_fault_is_a_build_that_a_mig_card_can_run(visit):
    page = visit("suite=lightning-mig&outcome=fail")
    assert chips(page).count() > 1
    for chip in chips(page).all():
        chip.click()
        offered = page.locator("dialog .install strong").first
        expect(offered).to_have_text(re.compile(r"^cu11\d"))
        page.keyboard.press("Escape")


@pytest.mark.parametrize(
    ("spellings", "column", "value"),
    [
        (["CUDA 11.6", "cu116", "cuda11.6", "CUDA Version: 11.6.55", "cudatoolkit=11.6"], "cuda", "cu116"),
        (
            ["pytorch_lightning 1.8.6", "PyTorch Lightning v1.8.6", "pytorch-lightning==1.8.6", "lightning 1.8.6"],
            "pytorch-lightning",
            "1.8.6",
        ),
        (
            ["PyTorch 1.13", "torch==1.13.1+cu117", "torch>1.12.1 and torch<2", "does torch ~=1.13.0 work?"],
            "torch",
            "1.13.1",
        ),
    ],
)
def test_names_and_versions_are_read_as_people_write_them(visit, spellings, column, value):
    page = visit(f"axis.{column}={value}")
    expected = chips(page).count()
    assert expected > 0
    page.get_by_role("button", name="Clear").click()
    for spelling in spellings:
        search(page, "")
        search(page, spelling)
        expect(chips(page), spelling).to_have_count(expected)
        assert set(page.locator(f'th[data-name="{column}"]:visible').all_inner_texts()) == {value}


def test_the_picker_says_that_a_pair_was_not_run_only_if_it_was_not(visit):
    page = visit()
    ran = {(cell["versions"].get("cuda"), cell["versions"].get("torch")) for cell in page.evaluate("cumatrix.cells")}
    pairs = {pair for pair in ran if None not in pair}
    assert len(pairs) > 8
    for cuda, torch in pairs:
        page.select_option('[name="have-cuda"]', label=cuda)
        page.select_option('[name="have-torch"]', torch)
        expect(page.locator("#advice")).to_contain_text(re.compile("passed in|That was run"))
    page.select_option('[name="have-cuda"]', label="11.6")
    page.select_option('[name="have-torch"]', "1.13.1")
    expect(page.locator("#advice")).to_contain_text("wasn't run.CUDA 11.6 was run with torch 1.11.0.")


def test_each_result_says_what_it_ran_on(visit):
    page = visit()
    assert page.locator(".suite a.chip:not(.unsupported):not(:has(small))").count() == 0
    labels = {"horovod": {"CPU only"}, "rendezvous": {"CPU only, wine"}, "training": {"simulated"}}
    for suite, expected in labels.items():
        assert set(page.locator(f'[id="suite={suite}"] .chip small').all_inner_texts()) == expected
    expect(page.locator('[id="suite=nccl"] a.chip')).to_contain_text(["can't be simulated", "link stub, stand-in"])
    assert page.locator("#legend").bounding_box()["y"] < chips(page).first.bounding_box()["y"]


def test_a_few_presses_of_tab_reach_the_end(visit):
    page = visit()
    for _ in range(25):
        page.keyboard.press("Tab")
        if page.evaluate("document.activeElement.closest('#history') !== null"):
            break
    expect(page.locator("#history :focus")).to_have_count(1)


def test_a_phone_shows_the_cure_on_its_first_screen(visit):
    page = visit(viewport=PHONE)
    search(page, PASTES["windows-rendezvous"][1])
    expect(page.locator(".cure").first).to_be_in_viewport()
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]

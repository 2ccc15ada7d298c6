"""Lightning should find the GPUs after something else in the process has started the CUDA driver.

https://github.com/Lightning-AI/pytorch-lightning/issues/15254 reports "No supported gpu backend found!"
from Lightning 1.7.7 in a notebook. The thread names no cause. Our inference is that an earlier cell had
started the driver, as importing some GPU libraries does. Lightning 1.7 counts GPUs in a forked child,
where a driver that the parent started doesn't work.
"""

import ctypes

import pytorch_lightning as pl

if __name__ == "__main__":
    status = ctypes.CDLL("libcuda.so.1").cuInit(0)
    assert status == 0, f"cuInit returned {status}"

    trainer = pl.Trainer(accelerator="gpu", devices=2, logger=False, enable_checkpointing=False)

    assert trainer.num_devices == 2, f"the Trainer took {trainer.num_devices} devices"
    assert trainer.strategy.root_device.type == "cuda", f"the Trainer is on {trainer.strategy.root_device}"

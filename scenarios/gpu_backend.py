"""Lightning should find the two GPUs that the machine has, however CUDA_VISIBLE_DEVICES names them.

https://github.com/Lightning-AI/pytorch-lightning/issues/15254 reports "No supported gpu backend found!"
on machines where torch finds its GPUs. The thread names no cause. Our inference is that the variable held
UUIDs, as schedulers and container runtimes set it: Lightning 1.8 parses it itself and expects indexes.
With indexes, this script is the control.
"""

import os

import pytorch_lightning as pl
import torch

if __name__ == "__main__":
    print("CUDA_VISIBLE_DEVICES =", os.environ.get("CUDA_VISIBLE_DEVICES"))

    trainer = pl.Trainer(accelerator="gpu", devices=2, logger=False, enable_checkpointing=False)

    assert trainer.num_devices == 2, f"the Trainer took {trainer.num_devices} devices"
    assert trainer.strategy.root_device.type == "cuda", f"the Trainer is on {trainer.strategy.root_device}"
    # Last, because it starts the driver, which changes what Lightning finds.
    assert torch.cuda.is_available(), "torch finds no GPU"

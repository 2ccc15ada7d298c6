"""Metrics that are updated batch by batch during training should equal those of all the predictions at once.

Under torchrun each rank has its own GPU and its own share of the data, and the metrics must cover all the shares.
With the argument `fp16`, the predictions are made in 16 bits.
"""

import os
import sys

import torch
import torchmetrics

if __name__ == "__main__":
    rank, ranks = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
    half = "fp16" in sys.argv[1:]
    torch.cuda.set_device(rank)
    torch.manual_seed(0)
    inputs = torch.randn(32, 16, 4).cuda()  # 32 batches
    targets = inputs @ torch.tensor([1.0, -2.0, 3.0, 0.5]).cuda()
    model = torch.nn.Linear(4, 1).cuda()
    if ranks > 1:
        torch.distributed.init_process_group("nccl")
        model = torch.nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
    metrics = torchmetrics.MetricCollection([torchmetrics.MeanSquaredError(), torchmetrics.PearsonCorrCoef()]).cuda()

    guesses = torch.zeros_like(targets)
    for batch in range(rank, len(inputs), ranks):
        with torch.autocast("cuda", enabled=half):
            guess = model(inputs[batch]).squeeze()
        assert guess.dtype == (torch.float16 if half else torch.float32), f"the model computed in {guess.dtype}"
        metrics.update(guess.detach(), targets[batch])
        guesses[batch] = guess.detach()
        optimizer.zero_grad()
        torch.nn.functional.mse_loss(guess.float(), targets[batch]).backward()
        optimizer.step()

    computed = metrics.compute()
    if ranks > 1:
        torch.distributed.all_reduce(guesses)  # Each rank has zeros for the other's batches.
        torch.distributed.destroy_process_group()
    expected = {
        "MeanSquaredError": (guesses - targets).square().mean(),
        "PearsonCorrCoef": torch.corrcoef(torch.stack([guesses.flatten(), targets.flatten()]))[0, 1],
    }
    torch.testing.assert_close(computed, expected, rtol=1e-3, atol=0)

"""Metrics that are saved halfway through an epoch, and loaded into new ones, should end as if they had never stopped.

One metric keeps running sums, and the other keeps a list of every prediction.
"""

import torch
import torchmetrics


def new_metrics():
    metrics = torchmetrics.MetricCollection([torchmetrics.MeanSquaredError(), torchmetrics.SpearmanCorrCoef()])
    metrics.persistent(True)
    return metrics.cuda()


if __name__ == "__main__":
    torch.manual_seed(0)
    targets = torch.randn(8, 16).cuda()  # 8 batches
    guesses = targets + torch.randn(8, 16).cuda()

    uninterrupted = new_metrics()
    for batch in range(8):
        if batch == 4:
            torch.save(uninterrupted.state_dict(), "checkpoint.pt")
        uninterrupted.update(guesses[batch], targets[batch])

    resumed = new_metrics()
    resumed.load_state_dict(torch.load("checkpoint.pt"))
    for batch in range(4, 8):
        resumed.update(guesses[batch], targets[batch])

    torch.testing.assert_close(resumed.compute(), uninterrupted.compute())

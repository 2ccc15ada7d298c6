"""After `load_state`, a run should end with the same weights as the one that called `save_state` and went on.

The resumed model starts from other random weights, and has dropout. So the two agree only if the checkpoint brings back
the weights, Adam's moments, the learning rate's schedule and the state of the GPU's random numbers.
"""

import torch
from accelerate import Accelerator


def train(data, resume):
    accelerator = Accelerator()
    model = torch.nn.Sequential(torch.nn.Dropout(0.2), torch.nn.Linear(4, 1))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.05)
    schedule = torch.optim.lr_scheduler.StepLR(optimizer, step_size=3, gamma=0.5)
    loader = torch.utils.data.DataLoader(data, batch_size=32)
    model, optimizer, schedule, loader = accelerator.prepare(model, optimizer, schedule, loader)
    if resume:
        accelerator.load_state("checkpoint")

    for epoch in range(2 if resume else 0, 4):
        if epoch == 2 and not resume:
            accelerator.save_state("checkpoint")
        for batch, targets in loader:
            optimizer.zero_grad()
            accelerator.backward(torch.nn.functional.mse_loss(model(batch), targets))
            optimizer.step()
        schedule.step()
    return torch.nn.utils.parameters_to_vector(model.parameters()).detach()


if __name__ == "__main__":
    torch.manual_seed(0)
    inputs = torch.randn(256, 4)
    data = torch.utils.data.TensorDataset(inputs, inputs @ torch.tensor([[1.0], [-2.0], [3.0], [0.5]]))

    uninterrupted = train(data, resume=False)
    resumed = train(data, resume=True)

    assert resumed.is_cuda, f"the model is on {resumed.device}"
    assert torch.allclose(resumed, uninterrupted), f"the resumed run ended at {resumed}, not {uninterrupted}"

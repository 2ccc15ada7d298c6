"""A training loop that Accelerate has prepared should run on the GPU, and the model should learn.

Under torchrun each rank has its own GPU and its own share of the data, and all must end with the same weights.
With the argument `fp16`, the model must compute in 16 bits.
"""

import sys

import torch
from accelerate import Accelerator

if __name__ == "__main__":
    half = "fp16" in sys.argv[1:]
    accelerator = Accelerator(mixed_precision="fp16" if half else "no")
    assert accelerator.num_processes == torch.cuda.device_count(), f"there are {accelerator.num_processes} ranks"

    torch.manual_seed(0)
    inputs = torch.randn(1024, 4)
    data = torch.utils.data.TensorDataset(inputs, inputs @ torch.tensor([[1.0], [-2.0], [3.0], [0.5]]))
    model = torch.nn.Sequential(torch.nn.Linear(4, 1))
    computed_in = set()  # Accelerate converts what the model returns to 32 bits, so look before it does.
    model[0].register_forward_hook(lambda layer, arguments, output: computed_in.add((output.device.type, output.dtype)))
    # The model must not converge, because then ranks that never communicated would agree too.
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
    model, optimizer, loader = accelerator.prepare(model, optimizer, torch.utils.data.DataLoader(data, batch_size=32))

    losses = []
    for batch, targets in loader:
        loss = torch.nn.functional.mse_loss(model(batch), targets)
        losses.append(loss.item())
        optimizer.zero_grad()
        accelerator.backward(loss)
        optimizer.step()

    weights = accelerator.gather(torch.nn.utils.parameters_to_vector(model.parameters()).detach()[None])
    accelerator.end_training()
    assert computed_in == {("cuda", torch.float16 if half else torch.float32)}, f"it computed in {computed_in}"
    assert torch.allclose(weights, weights[0], atol=1e-6), f"the ranks' weights differ: {weights}"
    assert losses[-1] < losses[0] / 4, f"the loss didn't fall: {losses}"

"""With `accelerator="gpu"`, Lightning should move the model and each batch to the GPU, and the model should learn."""

import pytorch_lightning as pl
import torch


class Line(pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(4, 1)
        self.losses = []

    def training_step(self, batch, index):
        loss = torch.nn.functional.mse_loss(self.layer(batch[0]), batch[1])
        assert loss.is_cuda, f"the loss was computed on {loss.device}"
        self.losses.append(loss.item())
        return loss

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.05)


if __name__ == "__main__":
    torch.manual_seed(0)
    inputs = torch.randn(256, 4)
    data = torch.utils.data.TensorDataset(inputs, inputs @ torch.tensor([[1.0], [-2.0], [3.0], [0.5]]))
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    model = Line()

    trainer = pl.Trainer(accelerator="gpu", devices=1, max_epochs=6, **quiet)
    trainer.fit(model, torch.utils.data.DataLoader(data, batch_size=32))

    assert model.losses[-1] < model.losses[0] / 100, f"the loss didn't fall: {model.losses}"

"""A Lightning run that resumes from a checkpoint should end with the same weights as one that never stopped.

The resumed model starts from other random weights. So the two agree only if the checkpoint brings back the weights,
Adam's moments, the learning rate's schedule and the number of the epoch.
"""

import pytorch_lightning as pl
import torch


class Line(pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(4, 1)

    def training_step(self, batch, index):
        return torch.nn.functional.mse_loss(self.layer(batch[0]), batch[1])

    def configure_optimizers(self):
        optimizer = torch.optim.Adam(self.parameters(), lr=0.05)
        return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, step_size=3, gamma=0.5)]


def train(data, checkpoint=None):
    model = Line()
    every_epoch = pl.callbacks.ModelCheckpoint("checkpoints", filename="{epoch}", save_top_k=-1)
    quiet = {"logger": False, "enable_progress_bar": False}
    trainer = pl.Trainer(accelerator="gpu", devices=1, max_epochs=4, callbacks=[every_epoch], **quiet)
    trainer.fit(model, torch.utils.data.DataLoader(data, batch_size=32), ckpt_path=checkpoint)
    return torch.nn.utils.parameters_to_vector(model.parameters()).detach()


if __name__ == "__main__":
    torch.manual_seed(0)
    inputs = torch.randn(256, 4)
    data = torch.utils.data.TensorDataset(inputs, inputs @ torch.tensor([[1.0], [-2.0], [3.0], [0.5]]))

    uninterrupted = train(data)
    resumed = train(data, checkpoint="checkpoints/epoch=1.ckpt")

    assert torch.allclose(resumed, uninterrupted), f"the resumed run ended at {resumed}, not {uninterrupted}"

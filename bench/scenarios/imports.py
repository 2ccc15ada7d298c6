"""Lightning should import, and make a Trainer."""

import pytorch_lightning as pl

pl.Trainer(logger=False, enable_checkpointing=False)

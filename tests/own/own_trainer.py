"""A Lightning user's own script: python own_trainer.py STRATEGY STEPS [CHECKPOINT]"""

import sys

import lightning
import torch
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from torch.utils.data import DataLoader
from trouble import Small

import rectiflow


def main(strategy, steps, checkpoint=None):
    lightning.seed_everything(0)
    points = 3 + torch.randn(4096, 2) * torch.tensor([0.5, 2.0])
    module = rectiflow.FlowMatching(Small([2], 32))
    trainer = lightning.Trainer(
        max_steps=int(steps),
        accelerator="cpu",
        strategy=strategy,
        devices=1 if strategy == "auto" else 2,
        callbacks=[ModelCheckpoint("kept", save_last=True), EarlyStopping("val/loss", patience=99)],
        logger=CSVLogger("logs"),
        log_every_n_steps=8,
        accumulate_grad_batches=2,
        gradient_clip_val=1.0,
    )
    loaders = DataLoader(points, 128, shuffle=True), DataLoader(points[:512], 256)
    trainer.fit(module, *loaders, ckpt_path=checkpoint)
    torch.save((trainer.global_step, module.flow().sample(4000)), f"{trainer.global_rank}.pt")


if __name__ == "__main__":
    main(*sys.argv[1:])

"""Datasets that a run must stream. A row is (i, a random number), so that it can be told."""

import numpy as np
import torch
from lightning.pytorch import Callback
from torch.utils.data import Dataset, IterableDataset, get_worker_info


class Indexed(Dataset):
    def __init__(self, n):
        self.n = n

    def __len__(self):
        return self.n

    def __getitem__(self, i):
        return np.array([i, np.random.randn()]), i % 3


class Stream(IterableDataset):
    """It shards itself among nobody, its workers, or all workers of all processes."""

    def __init__(self, n, among="nobody"):
        self.n, self.among = n, among

    def __iter__(self):
        info, first, step = get_worker_info(), 0, 1
        if info and self.among != "nobody":
            first, step = info.id, info.num_workers
        if self.among == "all" and torch.distributed.is_initialized():
            first += step * torch.distributed.get_rank()
            step *= torch.distributed.get_world_size()
        for i in np.random.default_rng(0).permutation(self.n)[first::step]:
            yield np.array([i, np.sin(i)])


class Seen(Callback):
    """Writes down the first column of each batch's data points."""

    def on_train_batch_start(self, trainer, module, rows, i):
        x, t, target, _ = rows.batch
        data = module.template.data.decode(x + (1 - t[:, None]) * target)
        with open(f"seen_{trainer.global_rank}", "a") as file:
            print(*data[:, 0].round().long().tolist(), file=file)

"""Writes deepfm.yaml's data, starting weights and state after each step, with PyTorch.

Run it with torch, numpy and safetensors installed. Row i of an embedding is raw id i.
"""

from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from safetensors.torch import save_file
from torch import nn

HERE = Path(__file__).parent
ROWS, BATCH, STEPS, IDS = 72, 16, 20, 40


class DeepFm(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.emb = nn.Embedding(IDS, 1, sparse=True), nn.Embedding(IDS, 5, sparse=True)
        self.fc, self.deep = nn.Linear(23, 8), nn.Linear(8, 1)
        for table in (self.first, self.emb):
            nn.init.normal_(table.weight, std=0.3)

    def forward(self, dense, ids):
        rows = self.emb(ids)
        pairs = 0.5 * (rows.sum(1).square() - rows.square().sum(1)).sum(1, keepdim=True)
        deep = self.deep(self.fc(torch.cat([dense, rows.flatten(1)], 1)).relu())
        return self.first(ids).sum(1) + pairs + deep

    def tensors(self):
        state = {name: value.clone() for name, value in self.state_dict().items()}
        for table in ("first", "emb"):
            state[f"{table}/values"] = state.pop(f"{table}.weight")
        return state


def main():
    random = np.random.default_rng(0)
    # Ids repeat within an example, within a batch, and across batches; some are never seen.
    columns = [random.normal(size=(ROWS, 3)), random.geometric(0.12, (ROWS, 4)) % IDS]
    table = np.hstack([*columns, random.integers(0, 2, (ROWS, 1))]).round(2)
    header = "x0,x1,x2,id0,id1,id2,id3,click"
    np.savetxt(HERE / "clicks.csv", table, "%g", ",", header=header, comments="")

    torch.manual_seed(0)
    model = DeepFm()
    ids = {f"{name}/ids": torch.arange(IDS) for name in ("first", "emb")}
    save_file(model.tensors() | ids, HERE / "deepfm-start.safetensors")
    optimizers = [
        torch.optim.Adagrad([model.first.weight, model.emb.weight], 0.05),
        torch.optim.Adam([*model.fc.parameters(), *model.deep.parameters()], 0.003),
    ]
    batches, history = torch.tensor(table, dtype=torch.float32).split(BATCH), []
    for step in range(STEPS):
        batch = batches[step % len(batches)]
        model.zero_grad()
        logits = model(batch[:, :3], batch[:, 3:7].long())
        F.binary_cross_entropy_with_logits(logits, batch[:, 7:]).backward()
        for optimizer in optimizers:
            optimizer.step()
        history.append(model.tensors())
    stacked = {name: torch.stack([state[name] for state in history]) for name in history[0]}
    save_file(stacked, HERE / "deepfm-expected.safetensors")


if __name__ == "__main__":
    main()

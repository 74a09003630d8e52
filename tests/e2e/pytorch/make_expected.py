"""Writes this folder's data, starting weights and expected results, with PyTorch.

Run it with torch, numpy and safetensors installed. Each model here is the twin of a job file.
"""

import json
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from safetensors.torch import save_file
from torch import nn
from torch.optim import lr_scheduler

HERE = Path(__file__).parent
ROWS, BATCH, STEPS = 72, 16, 20


class Mlp(nn.Sequential):
    """Numbered as the job's unnamed layers are."""

    def __init__(self):
        super().__init__(nn.Flatten(), nn.Linear(72, 9), nn.Linear(9, 7), nn.Linear(7, 3))

    def loss(self, image, labels):
        hidden = self[2](self[1](self[0](image)).relu()).tanh()
        return F.cross_entropy(self[3](hidden), labels[:, 0].long())


class Cnn(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(2, 4, 3, padding=1, bias=False), nn.BatchNorm2d(4)
        self.conv2, self.bn2 = nn.Conv2d(4, 6, 3, 2, 1, groups=2, bias=False), nn.BatchNorm2d(6)
        self.out = nn.Linear(24, 3)

    def loss(self, image, labels):
        x = F.max_pool2d(self.bn1(self.conv1(image)).relu(), 2)
        x = self.bn2(self.conv2(x)).relu()
        return F.cross_entropy(self.out(x.flatten(1)), labels[:, 0].long())


class Branches(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Conv2d(2, 4, (3, 1), dilation=2, padding="same")
        self.res = nn.ModuleList(
            nn.ModuleDict(
                {"conv": nn.Conv2d(4, 4, 3, 1, 1, groups=4, bias=False), "bn": nn.BatchNorm2d(4)}
            )
            for _ in range(2)
        )
        self.gate, self.normed = nn.Linear(4, 4), nn.LayerNorm(6)
        self.query = nn.Linear(6, 6).requires_grad_(False)
        self.key, self.loop = nn.Linear(6, 6), nn.Linear(6, 6)
        self.classes, self.logits = nn.Linear(18, 3), nn.Linear(18, 2)

    def loss(self, image, labels):
        x = F.silu(self.stem(image))
        for block in self.res:
            x = (x + block["bn"](block["conv"](x))).relu()
        x = x * self.gate(x.mean((2, 3))).sigmoid()[:, :, None, None]
        inner = torch.cat([x, image], 1)[:, :, 1:-1]
        pooled = F.avg_pool2d(inner + inner.softmax(1), 3, 2, 1)
        tokens = pooled.reshape(len(image), 6, -1)
        normed = self.normed(tokens)
        scores = self.query(normed) @ F.gelu(self.key(normed)).mT
        attended = (0.4 * scores).softmax(-1) @ F.elu(self.key(tokens))
        looped = F.leaky_relu(self.loop(F.leaky_relu(self.loop(attended.mT))))
        peaks = F.adaptive_max_pool2d(pooled, 1).flatten(1)
        features = torch.cat([peaks, looped.mean(1), F.softplus(attended.mT.amax(-1))], 1)
        return (
            F.cross_entropy(self.classes(features), labels[:, 0].long())
            + 0.5 * F.binary_cross_entropy_with_logits(self.logits(features), labels[:, 1:3])
            + 0.01 * F.mse_loss(attended.sum((1, 2)), labels[:, 3])
        )


def make_rows():
    random = np.random.default_rng(0)
    classes = random.integers(0, 3, (ROWS, 1))
    pixels = random.normal(classes / 2, 1, (ROWS, 72))
    flags, amounts = random.integers(0, 2, (ROWS, 2)), random.normal(0, 2, (ROWS, 1))
    rows = np.hstack([pixels, classes, flags, amounts]).round(2)
    np.savetxt(HERE / "rows.csv", rows, "%g", ",")
    return torch.tensor(rows, dtype=torch.float32)


def train(model, rows, settings):
    kind, clip_norm = settings.pop("type"), settings.pop("clip_norm", None)
    schedule = settings.pop("schedule", {"type": "constant"})
    classes = {
        name.lower(): value for name, value in vars(torch.optim).items() if name[0].isupper()
    }
    optimizer = classes[kind](model.parameters(), **settings)
    scheduler = {
        "constant": lambda: lr_scheduler.ConstantLR(optimizer, 1),
        "step": lambda: lr_scheduler.StepLR(optimizer, schedule["step_size"], schedule["gamma"]),
        "exponential": lambda: lr_scheduler.ExponentialLR(optimizer, schedule["gamma"]),
        "cosine": lambda: lr_scheduler.CosineAnnealingLR(optimizer, STEPS),
    }[schedule["type"]]()
    batches = rows.split(BATCH)
    for step in range(STEPS):
        batch = batches[step % len(batches)]
        optimizer.zero_grad()
        model.loss(batch[:, :72].reshape(-1, 2, 6, 6), batch[:, 72:]).backward()
        if clip_norm:
            nn.utils.clip_grad_norm_(model.parameters(), clip_norm)
        optimizer.step()
        scheduler.step()


def main():
    rows = make_rows()
    lines = [line.split("\t") for line in (HERE / "optimizers.tsv").read_text().splitlines()]
    for kind in (Mlp, Cnn, Branches):
        name, expected = kind.__name__.lower(), {}
        for case, settings in lines:
            torch.manual_seed(0)
            model = kind()
            save_file(model.state_dict(), HERE / f"{name}-start.safetensors")
            train(model, rows, json.loads(settings))
            for key, value in model.state_dict().items():
                if value.is_floating_point():
                    expected[f"{case}:{key}"] = value
        save_file(expected, HERE / f"{name}-expected.safetensors")


if __name__ == "__main__":
    main()

"""Fits a line to samples from a `Dataset` subclass. Only the import differs from torch."""

import torch

from dataloader import DataLoader, Dataset


class PointsOnALine(Dataset):
    def __len__(self):
        return 512

    def __getitem__(self, index):
        x = torch.tensor([index / 256 - 1])
        return {"x": x, "y": 3 * x - 1}


if __name__ == "__main__":
    model = torch.nn.Linear(1, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.2)
    with DataLoader(
        PointsOnALine(), 32, shuffle=True, num_workers=2, persistent_workers=True
    ) as loader:
        for _ in range(5):
            for batch in loader:
                optimizer.zero_grad()
                torch.nn.functional.mse_loss(model(batch["x"]), batch["y"]).backward()
                optimizer.step()
    print(f"slope {model.weight.item():.1f}, intercept {model.bias.item():.1f}")

"""A frozen teacher labels each batch while the student trains on the one before."""

import torch
from torch import nn

from dataloader import DataLoader, TensorDataset

torch.manual_seed(0)
device = "cuda" if torch.cuda.is_available() else "cpu"
teacher = nn.Sequential(nn.Linear(16, 256), nn.Tanh(), nn.Linear(256, 4)).to(device).eval()
student = nn.Linear(16, 4).to(device)


@torch.no_grad()  # here, because the setting belongs to a thread
def label(batch):
    (x,) = batch
    return x, (8 * teacher(x)).softmax(1)


unlabelled = TensorDataset(torch.randn(4096, 16))
loader = DataLoader(
    unlabelled, 64, shuffle=True, num_workers=1, batch_transform=label, device=device
)
optimizer = torch.optim.Adam(student.parameters(), lr=0.01)
for _ in range(5):
    for x, soft_labels in loader:
        optimizer.zero_grad()
        nn.functional.cross_entropy(student(x), soft_labels).backward()
        optimizer.step()

x = torch.randn(1000, 16, device=device)
agreement = (student(x).argmax(1) == teacher(x).argmax(1)).float().mean()
print(f"the student agrees with the teacher on {agreement:.0%} of new samples")

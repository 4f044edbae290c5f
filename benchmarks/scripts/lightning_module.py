"""Training with Lightning."""

import time

import lightning
import torch
from common import Photos, read_arguments, report, small_model
from torch.utils.data import DataLoader


class Classifier(lightning.LightningModule):
    def __init__(self, arguments):
        super().__init__()
        self.arguments = arguments
        self.model = small_model()
        self.losses = []

    def train_dataloader(self):
        photos = Photos(self.arguments)
        size = self.arguments.batch_size
        return DataLoader(photos, size, shuffle=True, num_workers=2, persistent_workers=True)

    def training_step(self, batch):
        loss = torch.nn.functional.cross_entropy(self.model(batch[0]), batch[1])
        self.losses.append(loss.item())
        return loss

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.01)


if __name__ == "__main__":
    arguments = read_arguments()
    lightning.seed_everything(0, workers=True)
    module = Classifier(arguments)
    trainer = lightning.Trainer(accelerator="cpu", max_epochs=arguments.epochs, barebones=True)
    began = time.perf_counter()
    trainer.fit(module)
    report(module.losses, module, began)

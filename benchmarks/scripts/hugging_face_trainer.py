"""Training with the Hugging Face Trainer, which has no workers unless it is told to."""

import tempfile
import time

import torch
import transformers
from common import Photos, read_arguments, report, small_model


class Classifier(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.model = small_model()
        self.losses = []

    def forward(self, pixel_values, labels):
        loss = torch.nn.functional.cross_entropy(self.model(pixel_values), labels)
        self.losses.append(loss.item())
        return {"loss": loss}


class Examples(Photos):
    def __getitem__(self, index):
        image, label = super().__getitem__(index)
        return {"pixel_values": image, "labels": label}


if __name__ == "__main__":
    arguments = read_arguments()
    transformers.set_seed(0)
    classifier = Classifier()
    with tempfile.TemporaryDirectory() as folder:
        settings = transformers.TrainingArguments(
            folder,
            per_device_train_batch_size=arguments.batch_size,
            num_train_epochs=arguments.epochs,
            use_cpu=True,
            save_strategy="no",
            report_to=[],
            disable_tqdm=True,
        )
        trainer = transformers.Trainer(classifier, settings, train_dataset=Examples(arguments))
        began = time.perf_counter()
        trainer.train()
    report(classifier.losses, classifier, began)

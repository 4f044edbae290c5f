"""Training on the loader that timm builds, with RandAugment and its prefetcher."""

import torch
from common import Photos, read_arguments, small_model, train
from timm.data import create_loader

if __name__ == "__main__":
    arguments = read_arguments()
    torch.manual_seed(0)
    loader = create_loader(
        Photos(arguments),
        (3, 224, 224),
        arguments.batch_size,
        is_training=True,
        auto_augment="rand-m9-mstd0.5-inc1",
        interpolation="bicubic",
        num_workers=2,
        device=torch.device("cpu"),
    )
    train(small_model(), loader, arguments.epochs)

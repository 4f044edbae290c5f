"""Takes one training step for segmentation, and one for detection. It needs torchvision."""

import tempfile

import torch
from draw_shapes import draw_shapes
from torchvision.models import detection, segmentation
from torchvision.transforms import v2

from dataloader import DataLoader, ImageListDataset, Preprocess


def unzip(samples):
    """Images have different numbers of boxes, so a batch stays a list."""
    return list(zip(*samples, strict=True))


def segment(folder):
    transform = Preprocess(64, crop="random_resized", flip=0.5)
    pairs = ImageListDataset(folder / "masks.csv", label="image", transform=transform)
    images, masks = next(iter(DataLoader(pairs, 4, shuffle=True, num_workers=2)))
    model = segmentation.lraspp_mobilenet_v3_large(num_classes=2, weights_backbone=None)
    return torch.nn.functional.cross_entropy(model(images)["out"], masks)


def detect(folder):
    steps = [v2.RandomHorizontalFlip(), v2.ToImage(), v2.ToDtype(torch.float32, scale=True)]
    scenes = ImageListDataset(folder / "boxes.csv", label="boxes", transform=v2.Compose(steps))
    images, targets = next(iter(DataLoader(scenes, 2, num_workers=2, collate_fn=unzip)))
    model = detection.ssdlite320_mobilenet_v3_large(
        num_classes=len(scenes.classes), weights_backbone=None
    )
    return sum(model(images, targets).values())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        folder = draw_shapes(temporary, 8)
        for job in (segment, detect):
            (loss := job(folder)).backward()
            print(f"{job.__name__}: loss {loss.item():.2f}")

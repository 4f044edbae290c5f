"""What `extra=` and `split` cost on photos, against the plain dataset."""

import argparse
import statistics
import time

from dataloader import DataLoader, ImageListDataset, Preprocess, read_index


def seconds(dataset):
    loader, start = DataLoader(dataset, 64, shuffle=True, num_workers=2), time.perf_counter()
    for _ in loader:
        pass
    assert loader.stats().path == "tuned"
    return time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", metavar="INDEX")
    parser.add_argument("--rounds", type=int, default=60)
    arguments = parser.parse_args()
    rows = list(read_index(arguments.photos))
    transform = Preprocess(224, crop="random_resized", flip=0.5, mean=0.45, std=0.22)
    # Each photo is a stratum, so the part holds each as often as the others do.
    whole = ImageListDataset(rows * 4, transform=transform)
    part = whole.split([0.5, 0.5], stratify=whole.paths)[0]
    datasets = {
        "Plain": ImageListDataset(rows * 2, transform=transform),
        "Plain again": ImageListDataset(rows * 2, transform=transform),
        "`extra`": ImageListDataset(rows * 2, transform=transform, extra=("path", "index")),
        "After `split`": part,
    }
    assert sorted(part.paths) == sorted(datasets["Plain"].paths)
    names, times = list(datasets), {name: [] for name in datasets}
    for turn in range(arguments.rounds):
        for name in names[turn % 4 :] + names[: turn % 4]:
            times[name].append(seconds(datasets[name]))
    print("| Dataset | Samples/s | Against plain |\n|---|---|---|")
    for name, own in times.items():
        ratio = statistics.median(a / b for a, b in zip(times["Plain"], own, strict=True))
        print(f"| {name} | {len(part) / statistics.median(own):,.0f} | {ratio:.3f} |")


if __name__ == "__main__":
    main()

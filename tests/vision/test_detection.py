"""Boxes, albumentations, and functions of an image and its mask."""

import albumentations as a
import numpy as np
import pandas as pd
import pytest
import torch
from albumentations.pytorch import ToTensorV2
from PIL import Image
from torchvision import datasets, tv_tensors
from torchvision import transforms as t
from torchvision.transforms import v2

from dataloader import DataLoader, ImageListDataset, IndexFileError, Preprocess, fuse
from dataloader.cli import main

HEADER = "path,xmin,ymin,xmax,ymax,class\n"
TABLE = HEADER + "a.png,10,5,30,25,dog\nb.png,,,,,\n./a.png,0,0,4,2,cat\n"


@pytest.fixture
def listing(tmp_path):
    """The images are black, but for the first box."""
    image = Image.new("L", (80, 40))
    image.save(tmp_path / "b.png")
    image.paste(255, (10, 5, 30, 25))
    image.save(tmp_path / "a.png")

    def listing(text=TABLE, label="boxes", **options):
        (tmp_path / "list.csv").write_text(text)
        return ImageListDataset(tmp_path / "list.csv", label=label, **options)

    return listing


def unzip(samples):
    return tuple(zip(*samples, strict=True))


def white_box(image):
    rows, columns = np.nonzero(np.asarray(image)[0] > 0.5)
    return [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]


def test_each_image_is_one_sample(listing):
    images = listing()
    (_, first), (_, second) = images[0], images[1]
    assert len(images) == 2 and images.classes == ["__background__", "cat", "dog"]
    assert first["boxes"].tolist() == [[10, 5, 30, 25], [0, 0, 4, 2]]
    assert first["labels"].tolist() == [2, 1] and first["boxes"].canvas_size == (40, 80)
    assert (second["boxes"].shape, second["boxes"].dtype) == ((0, 4), torch.float32)
    assert (second["labels"].shape, second["labels"].dtype) == ((0,), torch.int64)
    assert images.select([1, 0])[1][1]["labels"].tolist() == [2, 1]
    for classes in (["dog", "cat"], ["background", "dog", "cat"]):
        assert listing(classes=classes)[0][1]["labels"].tolist() == [1, 2]
    assert listing(classes=images.classes).classes == images.classes


@pytest.mark.parametrize(
    "text",
    [
        "filename,width,height,class,xmin,ymin,xmax,ymax\na.png,80,40,dog,10,5,30,25",
        "image_id;X1;Y1;X2;Y2;category_id\na;10,0;5;30;25;1",
        "file,width,height,x,y,w,h,species,fold\na.png,80,40,10,5,20,20,dog,3",
        "path,width,height,bbox_x,bbox_y,bbox_width,bbox_height,occluded\na.png,80,40,10,5,20,20,0",
        "path,bbox_left,bbox_top,bbox_width,bbox_height\na.png,10,5,20,20",
        "path,label,x_center,y_center,width,height\na.png,dog,0.25,0.375,0.25,0.5",
        "ImageID,LabelName,XMin,XMax,YMin,YMax\na,dog,0.125,0.375,0.125,0.625",
    ],
)
def test_forms_of_a_table(listing, text):
    _, target = listing(text)[0]
    assert (target["boxes"].tolist(), target["labels"].tolist()) == ([[10, 5, 30, 25]], [1])


def test_boxes_in_a_frame(listing, tmp_path):
    expected = listing()
    images = ImageListDataset(pd.read_csv(tmp_path / "list.csv"), tmp_path, label="boxes")
    assert repr(list(images.targets)) == repr(list(expected.targets))


@pytest.mark.parametrize(
    ("text", "says"),
    [
        (HEADER + "a.png,10,5,8,25,dog", "line 2: the box 10, 5, 8, 25 has no area. If these"),
        (HEADER + "a.png,10,,30,25,dog", "line 2: a box is four numbers"),
        (TABLE + "a.png,10,5,30,25,", "line 5: the box has no class"),
        ("path,p,q\na.png,1,2", "must be named xmin"),
        ("path,w,h,left,top,width,height\na.png,80,40,1,2,3,4", "either of"),
        ("path,x1,y1,x2,y2,x3,y3\na.png,1,2,3,4,5,6", "polygons"),
        ("a.png,1,10,5,30,25", "add a header"),
        ("path,x,y,w,h\na.png,.5,.5,.1,.1", "centre or its corner"),
        ("path,x,y,w,h,p,q\na.png,1,2,3,4,a,b", "label='p:boxes'"),
    ],
)
def test_bad_tables(listing, text, says):
    with pytest.raises(IndexFileError, match=says):
        listing(text)


def test_a_change_to_the_boxes_is_refused_and_not_lost(listing):
    images = listing()
    with pytest.raises(ValueError, match="read-only"):
        images.targets[0]["labels"][:] = 9
    with pytest.raises(TypeError, match="target_transform"):
        images.targets = list(images.targets)


UNNAMED = [
    'path,bbox,label\na.png,"[{}, {}, {}, {}]",dog',
    'path,boxes,class\na.png,"[{}, {}, {}, {}]",dog',
    "a.png,{},{},{},{},dog\nb.png,,,,,",
    "a.png {} {} {} {} dog\nb.png",
    '{{"file_name": "a.png", "bbox": [{}, {}, {}, {}], "category": "dog"}}',
]


@pytest.mark.parametrize("text", UNNAMED)
def test_four_numbers_without_names_need_their_form(listing, text):
    def box(numbers, label="boxes"):
        return listing(text.format(*numbers), label)[0][1]["boxes"].tolist()[0]

    with pytest.raises(IndexFileError, match=r"two corners or not.*'xyxy'.*'xywh'.*'cxcywh'"):
        box([10, 5, 20, 10])
    assert box([10, 5, 20, 10], "xyxy") == [10, 5, 20, 10]
    assert box([10, 5, 20, 10], "xywh") == [10, 5, 30, 15]
    assert box([10, 5, 20, 10], "cxcywh") == [0, 0, 20, 10]
    # As a size, the last two would reach far out of the image.
    assert box([20, 15, 80, 40]) == [20, 15, 80, 40]


def test_a_record_whose_box_has_another_key(listing):
    first = '{"file": "a.png", "bbox": [1, 2, 3, 4], "label": 1}\n'
    with pytest.raises(IndexFileError, match="line 2: the row has no 'bbox'"):
        listing(first + '{"file": "b.png", "Bounds": [1, 2, 3, 4]}', "xyxy")
    assert len(listing(first + '{"file": "b.png"}', "xyxy")[1][1]["boxes"]) == 0


def test_classes_that_are_integers_stay_as_they_are(listing):
    assert listing(HEADER + "a.png,1,2,3,4,0")[0][1]["labels"].tolist() == [0]


PARAMS = a.BboxParams("pascal_voc", label_fields=["kinds"])
MOVES = {
    "v2": v2.Compose([v2.Resize(80), v2.RandomHorizontalFlip(), v2.ToImage()]),
    "v1": t.Compose([t.Resize(80), t.RandomCrop((70, 150), 3), t.ToTensor()]),
    "Preprocess": Preprocess(64, crop="random_resized", scale=(0.9, 1), ratio=(2, 2), flip=0.5),
    "albumentations": a.Compose([a.Resize(80, 80), a.HorizontalFlip(), ToTensorV2()], PARAMS),
    "function": lambda image, target=None: MOVES["v2"](image, target),
}


@pytest.mark.parametrize("name", MOVES)
@pytest.mark.parametrize("workers", [0, 1])
def test_boxes_move_with_the_image(listing, name, workers):
    images = listing(transform=MOVES[name])
    loader = DataLoader(
        images, 2, sampler=[0, 1] * 6, collate_fn=unzip, num_workers=workers, seed=0
    )
    found = set()
    for (image, _), (target, empty) in loader:
        boxes, image = target["boxes"], image / image.max()
        assert type(boxes) is tv_tensors.BoundingBoxes and boxes.canvas_size == image.shape[1:]
        np.testing.assert_allclose(boxes[0], white_box(image), atol=1.01)
        assert target["labels"][0] == 2 and len(target["labels"]) == len(boxes)
        assert empty["boxes"].shape == (0, 4)
        found.add(boxes[0, 0].item())
    assert len(found) > 1
    assert loader.stats().path == ("tuned" if name in ("v1", "Preprocess") else "plain")


def test_a_box_outside_the_crop_is_dropped(listing):
    _, target = listing(transform=Preprocess(40, crop="center"))[0]
    assert (target["boxes"].tolist(), target["labels"].tolist()) == ([[0, 5, 10, 25]], [2])


def test_transforms_that_boxes_cannot_follow(listing):
    with pytest.raises(TypeError, match="the boxes cannot follow"):
        listing(transform=t.RandomRotation(9))[0]
    shrink = t.Compose([t.Resize(20), t.ColorJitter(0.1)])
    with pytest.raises(TypeError, match="the boxes cannot follow"):
        listing(transform=shrink, target_transform=lambda y: y | {"labels": y["labels"] - 1})[0]
    halved = listing(transform=shrink, target_transform=lambda y: y | {"boxes": y["boxes"] / 2})
    assert halved[0][1]["boxes"][0].tolist() == [5, 2.5, 15, 12.5]
    assert listing(transform=t.ColorJitter(0.5))[0][1]["boxes"][0].tolist() == [10, 5, 30, 25]
    with pytest.raises(ValueError, match="pascal_voc"):
        listing(transform=a.Compose([a.HorizontalFlip()]))[0]


def with_boxes(change):
    return lambda target: target | {"boxes": change(target["boxes"])}


HALVE = t.Compose([t.Resize(20), t.ToTensor()])


@pytest.mark.parametrize(
    ("steps", "for_boxes"),
    [
        (HALVE, with_boxes(lambda boxes: boxes / 2)),
        (HALVE, with_boxes(v2.Compose([v2.Resize(30), v2.CenterCrop((20, 40))]))),
        (v2.RandomHorizontalFlip(1), v2.RandomHorizontalFlip(1)),
        (t.ColorJitter(0.1), with_boxes(v2.RandomVerticalFlip(1))),
    ],
)
def test_a_target_transform_must_not_move_boxes_again(listing, steps, for_boxes):
    images = listing(transform=steps, target_transform=for_boxes)
    for load in (lambda: images[0], lambda: list(DataLoader(images, collate_fn=list))):
        with pytest.raises(TypeError, match="moves the boxes away"):
            load()


def to_sizes_in_place(boxes):
    boxes[:, 2:] -= boxes[:, :2]
    return boxes


@pytest.mark.parametrize(
    ("change", "first"),
    [
        (lambda boxes: boxes.div_(torch.tensor([40, 20, 40, 20])), [0.125, 0.125, 0.375, 0.625]),
        (to_sizes_in_place, [5, 2.5, 10, 10]),
        (v2.ConvertBoundingBoxFormat("CXCYWH"), [10, 7.5, 10, 10]),
        (lambda boxes: boxes - 8, [-3, -5.5, 7, 4.5]),
    ],
)
def test_a_target_transform_may_write_boxes_in_another_form(listing, change, first):
    _, target = listing(transform=HALVE, target_transform=with_boxes(change))[0]
    assert target["boxes"][0].tolist() == first


def test_a_form_that_the_header_contradicts(listing):
    with pytest.raises(IndexFileError, match=r"'xmin'.*form 'xywh'.*label='boxes'"):
        listing(label="xywh")
    assert listing(label="xyxy")[0][1]["boxes"][0].tolist() == [10, 5, 30, 25]


def test_the_commands_take_boxes(listing, tmp_path):
    expected, file = listing(), str(tmp_path / "list.csv")
    (tmp_path / "out").mkdir()
    for clean in (tmp_path / "clean.csv", tmp_path / "out/clean.csv"):
        assert main(["check", file, "--label=boxes", "--workers=0", f"--write-clean={clean}"]) == 0
        assert repr(list(ImageListDataset(clean, label="boxes").targets)) == repr(
            [*expected.targets]
        )
    assert main(["bench", file, "--label=boxes", "--seconds=0", "--size=8", "--batch-size=2"]) == 0
    assert main(["preview", file, "--label=boxes", "-o", str(tmp_path / "sheet.png")]) == 0
    assert (255, 0, 0) in [c for _, c in Image.open(tmp_path / "sheet.png").getcolors(10**6)]


@pytest.mark.parametrize("last", [a.NoOp(), ToTensorV2()])
def test_albumentations(listing, last):
    steps = a.Compose([a.RandomCrop(30, 70), a.HorizontalFlip(), last])
    pairs = listing("a.png,a.png\n" * 4, "image", transform=steps)
    ((images, masks),) = DataLoader(pairs, 4, num_workers=1, seed=0)
    grey = images[..., 0] if images.shape[-1] == 3 else images[:, 0]
    assert masks.dtype == torch.int64 and (grey == masks).all() and masks.any()
    image, label = listing("a.png,7", "auto", transform=steps)[0]
    assert image.shape == images.shape[1:] and label == 7


def test_a_joint_function_may_have_a_default(listing):
    def both(image, mask=None):
        return image.width, mask.height

    def alone(image, size=None):
        assert size is None
        return image

    def sample(transform, **options):
        return listing("a.png,a.png", "image", transform=transform, **options)[0]

    assert sample(both) == (80, 40) and sample(both, target_transform=str) == (80, "40")
    assert sample(alone, target_transform=lambda mask: mask.width)[1] == 80


@pytest.mark.parametrize("result", [{"image": 1, "mask": 2}, torch.zeros(2, 3), (1, 2, 3), None])
def test_a_joint_function_must_return_a_pair(listing, result):
    with pytest.raises(TypeError, match=r"must return \(image, mask\)") as caught:
        listing("a.png,a.png", "image", transform=lambda image, mask: result)[0]
    assert "line 1" in caught.value.__notes__[0]


@pytest.mark.parametrize(
    ("step", "says"),
    [
        (v2.Normalize([0.5], [0.5]), "does nothing"),
        (v2.Compose([v2.ToImage()]), "scrambles"),
        (t.ToTensor(), "scrambles"),
        (v2.RandomApply([v2.GaussianBlur(3)]), "does nothing"),
        (v2.RandomChoice([v2.Identity(), v2.RandomErasing()]), "does nothing"),
    ],
)
def test_a_step_that_misreads_a_preprocess_is_refused(listing, tmp_path, step, says):
    steps, images = v2.Compose([Preprocess(8), step]), listing("a.png,1", "auto")
    for give in (
        lambda: listing("a.png,1", "auto", transform=steps),
        lambda: setattr(images, "transform", fuse(steps)),
        lambda: DataLoader(datasets.FakeData(transform=steps)),
    ):
        with pytest.raises(ValueError, match=says):
            give()


def test_sound_steps_after_a_preprocess_are_not(listing):
    for first in ([Preprocess(8, layout="hwc"), v2.ToImage()], [Preprocess(8), torch.from_numpy]):
        steps = v2.Compose([*first, v2.Normalize([1.0], [1.0])])
        assert listing("b.png,1", "auto", transform=steps)[0][0].unique().tolist() == [-1]

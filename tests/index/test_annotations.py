"""Boxes as annotation tools write them."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from dataloader import ImageError, IndexFileError, Loader, Preprocess, read_index
from dataloader.cli import main
from dataloader.vision import ImageList

BOXES = [[10, 20, 40, 60], [50, 8, 70, 24]]
SIZES = [[10, 20, 30, 40], [50, 8, 20, 16]]
NAMES = ["__background__", "ant", "bee"]


def write(file, text=None, size=(100, 80)):
    file.parent.mkdir(parents=True, exist_ok=True)
    if text is None:
        Image.new("RGB", size, (len(str(file)), ord(file.stem[-1]), 0)).save(file)
    else:
        file.write_text(text if isinstance(text, str) else json.dumps(text), encoding="utf-8")
    return file


def coco_content(**changes):
    annotations = [
        {"id": at, "image_id": 7, "category_id": at + 1, "bbox": box, "iscrowd": 0}
        for at, box in enumerate(SIZES)
    ]
    images = [
        {"id": 7, "file_name": "a.png", "width": 100, "height": 80},
        {"id": 3, "file_name": "b.png", "width": 100, "height": 80},
    ]
    categories = [{"id": 2, "name": "bee"}, {"id": 1, "name": "ant"}]
    return {"images": images, "annotations": annotations, "categories": categories, **changes}


def xml(*objects, head=""):
    return f"<annotation>{head}{''.join(objects)}</annotation>"


def thing(name, box, more=""):
    sides = zip(("xmin", "ymin", "xmax", "ymax"), box, strict=True)
    inner = "".join(f"<{tag}>{value}</{tag}>" for tag, value in sides)
    return f"<object><name>{name}</name>{more}<bndbox>{inner}</bndbox></object>"


VOC = xml(thing("ant", [11, 21, 40, 60]), thing("bee", [51, 9, 70, 24]))
YOLO = "0 0.25 0.5 0.3 0.5\n1 0.6 0.2 0.2 0.2\n"
OBJECTS = {"bbox": SIZES, "categories": [0, 1]}
ROWS = [{"file_name": "a.png", "objects": OBJECTS}, {"file_name": "b.png", "objects": []}]

# Each has the folder of a.png and b.png, which has no box, the other files, and what to open.
LAYOUTS = {
    "COCO": ("val2017", {"annotations/instances_val2017.json": coco_content()}, None),
    "COCO beside its images": ("", {"_annotations.coco.json": coco_content()}, None),
    "YOLO": ("images", {"labels/a.txt": YOLO, "classes.txt": "ant\nbee\n"}, ""),
    "YOLO's split": (
        "images/val",
        {"labels/val/a.txt": YOLO, "labels/val/b.txt": "", "data.yaml": "names: {1: bee, 0: ant}"},
        "images/val",
    ),
    "YOLO's labels": (
        "val/images",
        {"val/labels/a.txt": YOLO, "d.yml": "names: [ant, bee]"},
        "val/labels",
    ),
    "darknet": ("", {"a.TXT": "\ufeff" + YOLO.replace(" ", "\t"), "obj.names": "ant\nbee"}, ""),
    "darknet's list": (
        "obj_train_data",
        {
            "train.txt": "data/obj_train_data/a.png\ndata/obj_train_data/b.png",
            "obj_train_data/a.txt": YOLO,
            "obj.names": "ant\nbee",
        },
        None,
    ),
    "YOLO beside VOC": (
        "JPEGImages",
        {"labels/a.txt": YOLO, "Annotations/a.xml": xml(), "_darknet.labels": "ant\nbee"},
        "labels",
    ),
    "YOLO's list": (
        "images",
        {"l.txt": "./images/a.png\n./images/b.png", "labels/a.txt": YOLO},
        None,
    ),
    "VOC": ("JPEGImages", {"Annotations/a.xml": VOC, "Annotations/b.xml": xml()}, ""),
    "VOC's labels": (
        "images",
        {"annotations/a.xml": VOC, "annotations/b.xml": xml()},
        "annotations",
    ),
    "VOC beside its images": ("", {"a.xml": "\n" + VOC, "b.XML": xml()}, ""),
    "VOC's split": (
        "JPEGImages",
        {
            "ImageSets/Main/val.txt": "a\n\nb\n",
            "Annotations/a.xml": VOC,
            "Annotations/b.xml": xml(),
        },
        None,
    ),
    "VOC's list": ("", {"l.txt": "a.png\nb.png", "a.xml": VOC, "b.xml": xml()}, None),
    "lines": (
        "my pics",
        {"l.txt": "my pics/a.png 10,20,40,60,0 50,8,70,24,1\nmy pics/b.png"},
        None,
    ),
    "objects": ("", {"metadata.jsonl": "\n".join(map(json.dumps, ROWS))}, ""),
    "objects in an array": ("", {"rows.json": ROWS}, None),
}


def lay_out(folder, name, changes=()):
    home, files, opened = LAYOUTS[name]
    for image in ("a.png", "b.png"):
        write(folder / home / image)
    for file, content in {**files, **dict(changes)}.items():
        write(folder / file, content)
    return folder / (next(iter(files)) if opened is None else opened)


def open_as(folder, name, changes=(), **options):
    return ImageList(lay_out(folder, name, changes), **{"label": "boxes", **options})


def plain(target):
    return target["boxes"].round(3).tolist(), target["labels"].tolist()


@pytest.mark.parametrize("name", LAYOUTS)
def test_each_layout_gives_the_same_boxes(tmp_path, name):
    images = open_as(tmp_path, name)
    assert [plain(target) for _, target in images] == [(BOXES, [1, 2]), ([], [])]
    has_names = name not in ("YOLO's list", "lines", "objects", "objects in an array")
    assert images.classes == (NAMES if has_names else None)
    part = pickle.loads(pickle.dumps(images.select([1, 0])))
    part.transform = Preprocess((40, 50))
    ((_, (_, target)),) = Loader(part, 2, collate_fn=list)
    assert plain(target) == ((np.array(BOXES) / 2).tolist(), [1, 2])


@pytest.mark.parametrize("name", LAYOUTS)
def test_classes_decide_the_numbers(tmp_path, name):
    is_named = open_as(tmp_path, name).classes is not None
    images = open_as(tmp_path, name, classes=["wasp", "bee", "ant"])
    assert images.classes == ["__background__", "wasp", "bee", "ant"]
    assert images[0][1]["labels"].tolist() == ([3, 2] if is_named else [1, 2])
    with pytest.raises(IndexFileError, match=r"'bee' is not among|no class 1 among"):
        open_as(tmp_path, name, classes=["ant"])


@pytest.mark.parametrize("name", LAYOUTS)
@pytest.mark.parametrize("output", ["clean.txt", "elsewhere/clean.txt"])
def test_the_good_rows_that_check_writes_have_the_same_boxes(tmp_path, name, output, capsys):
    opened = lay_out(tmp_path, name)
    clean = (opened if opened.is_dir() else opened.parent) / output
    clean.parent.mkdir(exist_ok=True)
    arguments = ["--label", "boxes", "--workers", "0", "--write-clean", str(clean)]
    assert main(["check", str(opened), *arguments]) == 0, capsys.readouterr()
    assert [plain(target) for _, target in ImageList(clean, label="boxes")] == [
        (BOXES, [1, 2]),
        ([], []),
    ]


def with_coco(tmp_path, **changes):
    file = {"_annotations.coco.json": coco_content(**changes)}
    return open_as(tmp_path, "COCO beside its images", file)


def annotation(category=1, box=SIZES[0], image=7, **more):
    return {"image_id": image, "category_id": category, "bbox": box, **more}


def test_coco_keeps_its_ids_and_sets_crowds_aside(tmp_path):
    annotations = [
        annotation(4, image="3"),
        annotation(1, iscrowd=1),
        annotation(1, [5, 5, 0, 9]),
        annotation(1, image=99),
        annotation(4, ["50", "8", "20", "16"]),
    ]
    categories = [{"id": 4, "name": "bee"}, {"id": 1, "name": "ant"}]
    images = with_coco(
        tmp_path, annotations=annotations, categories=categories, more=[annotation()]
    )
    assert images.classes == ["__background__", "ant", "__unused_2__", "__unused_3__", "bee"]
    assert list(map(plain, images.targets)) == [(BOXES[1:], [4]), (BOXES[:1], [4])]
    assert plain(images.select([1, 0]).targets.ignored[1]) == ([BOXES[0], [5, 5, 5, 14]], [1, 1])


@pytest.mark.parametrize("ids", [(0, 1), (10**9, 10**12), ("x", "y")])
def test_ids_that_cannot_be_labels_are_numbered_from_one(tmp_path, ids):
    categories = [{"id": id, "name": name} for id, name in zip(ids, NAMES[1:], strict=True)]
    images = with_coco(tmp_path, annotations=list(map(annotation, ids)), categories=categories)
    assert (images.classes, images.targets[0]["labels"].tolist()) == (NAMES, [1, 2])


def test_ids_from_zero_keep_their_gaps_so_that_the_splits_agree(tmp_path):
    categories = [{"id": 0, "name": "ant"}, {"id": 2, "name": "bee"}]
    images = with_coco(tmp_path, annotations=[annotation(2)], categories=categories)
    assert images.targets[0]["labels"].tolist() == [images.classes.index("bee")] == [3]


def test_classes_in_another_letter_case_do_not_rename_the_numbers(tmp_path):
    with pytest.raises(IndexFileError, match="the class 'ant' is not among those given"):
        open_as(tmp_path, "YOLO", classes=["Bee", "Ant"])


@pytest.mark.parametrize(
    ("name", "file", "content", "message"),
    [
        ("YOLO's list", "l.txt", "elsewhere/a.png", "are not in .*Pass root"),
        ("VOC's split", "ImageSets/Main/val.txt", "a -1\nb  1", "which images show one class"),
    ],
)
def test_a_list_that_leads_to_no_images_is_explained(tmp_path, name, file, content, message):
    with pytest.raises(IndexFileError, match=message):
        open_as(tmp_path, name, {file: content})


def test_ids_that_have_been_through_a_data_frame_still_match(tmp_path):
    annotations = [annotation(1.0, image=7.0), annotation(2, image=3)]
    categories = [{"id": 1, "name": " ant "}, {"id": 2.0, "name": None}]
    images = with_coco(tmp_path, annotations=annotations, categories=categories)
    assert images.classes == ["__background__", "ant", "2"]
    assert list(map(plain, images.targets)) == [(BOXES[:1], [1]), (BOXES[:1], [2])]


def test_a_fault_among_many_annotations_is_named(tmp_path):
    sound = [annotation()] * 700
    with pytest.raises(IndexFileError, match=r"b\.png: annotation 701: a box is four"):
        with_coco(tmp_path, annotations=[*sound, annotation(box=[1, None, 3, 4], image=3), *sound])


def test_a_coco_file_may_be_one_long_line(tmp_path):
    images = with_coco(tmp_path, annotations=[annotation()] * 30_000)
    assert len(images.targets[0]["labels"]) == 30_000


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (
            {"annotations": [annotation(box=[1, 2, 3])]},
            "record 1: a.png: annotation 1: a box is four",
        ),
        ({"annotations": [annotation(box="1234")]}, "a box is four numbers"),
        ({"annotations": [annotation(box=[1, 2, np.nan, 4])]}, "a box is four numbers"),
        ({"annotations": [annotation(box=[1, 2, -3, 4])]}, "ends before it begins"),
        (
            {"annotations": [annotation(), annotation(9)]},
            "annotation 2: the file lists no category 9",
        ),
        ({"annotations": [{"image_id": 3, "caption": "a"}]}, "record 2: .* has no bbox"),
        ({"annotations": [None]}, "annotation 1 needs an image_id"),
        ({"annotations": [annotation(image=1)]}, "no annotation has the image_id of any"),
        ({"annotations": {}}, "'annotations' must be a list"),
        ({"images": [{"id": 7}]}, "record 1: an image needs an id and a file_name"),
        ({"images": [{"id": 7, "file_name": "a.png"}] * 2}, "two images have the id 7"),
        ({"images": [], "annotations": []}, "lists no images"),
        ({"categories": [{"id": 1, "name": "a"}, {"id": 1, "name": "b"}]}, "both have the id 1"),
    ],
)
def test_a_bad_coco_file_is_explained(tmp_path, changes, message):
    with pytest.raises(IndexFileError, match=rf"coco\.json.*{message}"):
        with_coco(tmp_path, **changes)


def test_voc_counts_from_one_and_sets_difficult_objects_aside(tmp_path):
    part = thing("hand", [1, 1, 5, 5]).replace("object", "part")
    content = xml(
        thing("ant", [1, 0, 1, 80], part),
        thing("bee", [51, 9, 70, 24], "<difficult>1</difficult>"),
        head="<filename>old name.jpg</filename><size><width>0</width></size>",
    )
    write(tmp_path / "JPEGImages/unlabelled.png")
    images = open_as(tmp_path, "VOC", {"Annotations/a.xml": content})
    assert (len(images), images.classes) == (2, NAMES)
    assert plain(images[0][1]) == ([[0, 0, 1, 80]], [1])
    assert plain(images.targets.ignored[0]) == (BOXES[1:], [2])


def test_the_splits_of_voc_share_their_numbers(tmp_path):
    other = {"Annotations/c.xml": xml(thing("aardvark", BOXES[0]))}
    assert open_as(tmp_path / "sets", "VOC's split", other)[0][1]["labels"].tolist() == [2, 3]
    for split, content in (("train", VOC), ("val", xml(thing("bee", BOXES[0])))):
        write(tmp_path / split / "a.png")
        write(tmp_path / split / "a.xml", content)
    assert ImageList(tmp_path / "val", label="boxes")[0][1]["labels"].tolist() == [2]


def test_voc_in_another_encoding(tmp_path):
    opened = lay_out(tmp_path, "VOC")
    (tmp_path / "Annotations/a.xml").write_bytes(xml(thing("蚂蚁", BOXES[0])).encode("gbk"))
    with pytest.raises(IndexFileError, match=r"a\.xml is not valid XML.*encoding"):
        read_index(opened, label="boxes")
    assert read_index(opened, label="boxes", encoding="gbk").classes[1:] == ["蚂蚁"]


@pytest.mark.parametrize(
    ("settings", "line"),
    [
        ("names: [ant]", "0 0.1 0.25 0.4 0.25 0.2 0.75"),
        ("names: [ant]\nkpt_shape: [1, 2]", "0 0.25 0.5 0.3 0.5 0.9 0.9"),
    ],
)
def test_yolos_polygons_and_keypoints_give_their_box(tmp_path, settings, line):
    images = open_as(tmp_path, "YOLO", {"labels/a.txt": line, "data.yaml": settings})
    assert plain(images[0][1]) == (BOXES[:1], [1])


def test_objects_in_memory_and_in_other_forms(tmp_path):
    write(tmp_path / "a.png")
    objects = [{"bbox": box, "kind": name} for box, name in zip(BOXES, NAMES[1:], strict=True)]
    rows = [{"image": "a.png", "objects": [*objects, {**objects[0], "iscrowd": True}]}]
    for given in (rows, pd.DataFrame(rows)):
        images = ImageList(given, tmp_path, label="kind:xyxy")
        assert (plain(images[0][1]), images.classes) == ((BOXES, [1, 2]), NAMES)
    with pytest.raises(IndexFileError, match=r"row 0: any of \['kind'\] may be a box's class"):
        ImageList(rows, tmp_path, label="xyxy")


LAUGHS = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(12))


@pytest.mark.parametrize(
    ("name", "file", "content", "message"),
    [
        (
            "VOC",
            "Annotations/a.xml",
            f'<!DOCTYPE a [<!ENTITY e0 "ha">{LAUGHS}]>{xml("&e12;")}',
            "a.xml has a DOCTYPE",
        ),
        ("VOC", "Annotations/a.xml", "<a>" * 10**6, "a.xml is nested more than 32 deep"),
        ("VOC", "Annotations/a.xml", " " * 2**24 + VOC, "a.xml has more than 16,777,216 bytes"),
        ("VOC", "Annotations/a.xml", VOC[:-3], "a.xml is not valid XML"),
        ("VOC", "Annotations/a.xml", "<project/>", "a.xml is no Pascal VOC file"),
        (
            "VOC",
            "Annotations/a.xml",
            xml(thing("a", [9, 1, 2, 3])),
            "a.xml, object 1: .* ends before",
        ),
        ("VOC", "Annotations/a.xml", xml(thing("", BOXES[0])), "object 1: it has no <name>"),
        ("VOC", "Annotations/b.xml", xml(thing("Ant", BOXES[0])), "two spellings"),
        ("VOC's split", "ImageSets/Main/val.txt", "a\nc", "line 2: cannot read .*c.xml"),
        ("YOLO", "labels/a.txt", "\n0 25 40 30 40", "a.txt, line 2: YOLO's numbers are shares"),
        ("YOLO", "labels/a.txt", "2 .5 .5 .1 .1", "line 1: there is no class 2"),
        ("YOLO", "labels/a.txt", "ant .5 .5 .1 .1", "line 1: YOLO's class is a number"),
        ("YOLO", "labels/a.txt", "0 .1 .1 .5 .1 .5 .5", "7 values. Polygons and keypoints need"),
        ("YOLO", "data.yaml", "names: " + "[" * 10**4, "data.yaml is not valid YAML"),
        ("YOLO", "data.yaml", "names: {1: a}", "numbered from 0"),
        (
            "lines",
            "l.txt",
            "a.png 1,2,3,4,0\nb.png 1,2,3",
            "line 2: a box is four numbers and a class",
        ),
        ("lines", "l.txt", "a.png 1,2,3,4,-1", "line 1: a class is a name, or a whole number"),
        (
            "objects",
            "metadata.jsonl",
            {"file_name": "a.png", "objects": {"bbox": SIZES, "label": [1]}},
            "differ in length",
        ),
        (
            "COCO beside its images",
            "_annotations.coco.json",
            '{"images": ' + "[" * 10**6,
            "nested too deeply",
        ),
        (
            "COCO beside its images",
            "_annotations.coco.json",
            '{"images": [\n{',
            "line 2: this is not valid JSON",
        ),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_file_is_named(tmp_path, name, file, content, message):
    with pytest.raises(IndexFileError, match=message):
        open_as(tmp_path, name, {file: content})


@pytest.mark.parametrize(
    ("name", "opened", "label", "message"),
    [
        (
            "COCO",
            "annotations/instances_val2017.json",
            "auto",
            "COCO's format, so pass label='boxes'",
        ),
        ("COCO", "annotations/instances_val2017.json", "xyxy", "COCO fixes the form"),
        ("COCO", "", "boxes", "found no boxes .* in .*instances_val2017.json, open that"),
        ("YOLO's split", "data.yaml", "boxes", "Open one's folder"),
        ("YOLO's split", "", "boxes", r"holds the splits \['train', 'val'\]"),
        ("VOC", "Annotations/a.xml", "boxes", "open their folder"),
    ],
)
def test_opening_the_wrong_thing_says_what_to_open(tmp_path, name, opened, label, message):
    lay_out(tmp_path, name)
    write(tmp_path / "images/train/c.png")
    with pytest.raises(IndexFileError, match=message):
        read_index(tmp_path / opened, label=label)


@pytest.mark.parametrize("transform", [None, Preprocess(8)])
@pytest.mark.parametrize(
    ("size", "advice"), [((50, 40), "targets.sizes"), ((80, 100), "exif=False")]
)
def test_an_image_of_another_size_than_its_annotation_is_refused(tmp_path, transform, size, advice):
    images = open_as(tmp_path, "COCO", transform=transform)
    write(tmp_path / "val2017/a.png", size=size)
    with pytest.raises(ImageError, match=rf"a\.png: .* drawn on one of 100x80.*{advice}"):
        list(Loader(images, collate_fn=list))
    images.targets.sizes = None
    assert len(list(Loader(images, collate_fn=list))) == 2


def test_check_finds_boxes_outside_their_image_and_goes_on_after_a_bad_one(tmp_path, capsys):
    lines = "a.png 0,0,100.5,80,0\nb.png 90,0,120,10,0\nc.png 1,2\n"
    for name in "abc":
        write(tmp_path / f"{name}.png")
    file = write(tmp_path / "l.txt", lines)
    assert main(["check", str(file), "--label", "boxes", "--json"]) == 1
    found = json.loads(capsys.readouterr().out)
    assert ([each["line"] for each in found["bad"]], found["classes"]) == ([2, 3], {"1": 1})
    assert "the box 90, 0, 120, 10 reaches outside" in found["bad"][0]["error"]


@pytest.mark.parametrize("name", ["COCO", "YOLO", "VOC"])
def test_preview_draws_the_boxes(tmp_path, name):
    sheet = tmp_path / "sheet.bmp"
    arguments = ["--label", "boxes", "--size", "100", "-o", str(sheet)]
    assert main(["preview", str(lay_out(tmp_path, name)), *arguments]) == 0
    # The first tile begins at 6, 6, and has a bar of 10 pixels above its image.
    with Image.open(sheet) as drawn:
        assert drawn.getpixel((6 + 10, 16 + 40)) == (255, 0, 0) != drawn.getpixel((6 + 15, 16 + 40))


@pytest.mark.parametrize(
    "names", [["pie/1", "hot soup/2"], ["./a/pie/1.png", "a\\hot soup\\2.png"]]
)
def test_a_list_of_paths_takes_each_class_from_its_folder(tmp_path, names):
    for name in names:
        write((tmp_path / name.replace("\\", "/")).with_suffix(".png"))
    train = write(tmp_path / "train.txt", "\n".join(names))
    for given in (train, names):
        images = ImageList(given, tmp_path, label="class")
        assert (images.classes, [label for _, label in images]) == (["hot soup", "pie"], [1, 0])
    assert read_index(write(tmp_path / "test.txt", names[0]), label="class").targets.tolist() == [1]
    with pytest.raises(
        IndexFileError, match="row 1: there is no label, and the path has no folder"
    ):
        read_index([names[0], "loose.png"], tmp_path, label="class")
    with pytest.raises(IndexFileError, match="its folder 'images' names no class"):
        read_index(["n01/images/1.png", "n02/images/1.png"], tmp_path, label="class")

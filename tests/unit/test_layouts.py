"""Public data set layouts, rebuilt in miniature.

Each case maps a file to its expectation: `label`, `label@split`, or `-reason` if it is skipped.
"""

import io
import json
import tarfile
import zipfile
from pathlib import Path

import openpyxl
import pytest
from PIL import Image

from breed_classifier.common.errors import UserError
from breed_classifier.config.settings import Settings
from breed_classifier.data.layouts import archives
from breed_classifier.data.layouts.resolver import resolve_layout
from breed_classifier.data.layouts.values import LayoutOptions
from breed_classifier.data.metadata import discover_images
from breed_classifier.imaging.encoding import encode_jpeg
from breed_classifier.imaging.synthetic import generate_image

PHOTO = encode_jpeg(generate_image("spots", 0, 32))
FLAT = "images/p.jpg=Gir images/q.jpg=Gir images/r.jpg=Toda images/s.jpg=Toda"
CLASSES = "Gir/p.jpg=Gir Gir/q.jpg=Gir Toda/r.jpg=Toda Toda/s.jpg=Toda"
COCO = {
    "images": [{"id": i, "file_name": f"{name}.jpg"} for i, name in enumerate("pqrs")],
    "annotations": [{"image_id": i, "category_id": i // 2} for i in range(4)],
    "categories": [{"id": 0, "name": "Gir"}, {"id": 1, "name": "Toda"}],
}

DIRECTORY_LAYOUTS = {
    "wrappers": "x/x/photos/a/1.JPG=a x/x/photos/b/2.heic=b x/cover.png=-no",
    "split affixes": """seg_train/seg_train/a/1.jpg=a@train seg_train/seg_train/b/2.jpg=b@train
        seg_test/seg_test/a/3.jpg=a@test seg_pred/seg_pred/4.jpg=-no""",
    "joined split words": """TrainingSet/a/1.jpg=a@train TrainingSet/b/1.jpg=b@train
        valset/a/2.jpg=a@val Holdout2/b/3.jpg=b@test""",
    "split by structure": """train/a/1.jpg=a@train train/b/2.jpg=b@train unseen/a/3.jpg=a@test
        unseen/b/4.jpg=b@test figures/5.png=-beside""",
    "uneven split depth": """train/a/1.jpg=a@train train/b/2.jpg=b@train dev/b/x/3.jpg=b@val
        test/images/a/4.jpg=a@test test/5.jpg=-no""",
    "keras test directory": "train/a/1.jpg=a@train train/b/2.jpg=b@train test/unknown/3.jpg=-no",
    "test beside classes": "a/1.jpg=a b/2.jpg=b test/a/3.jpg=a@test test/b/4.jpg=b@test",
    "flat test beside classes": "a/1.jpg=a b/2.jpg=b test_images/3.jpg=-no no_label/4.jpg=-no",
    "splits in classes": """bus/train/1.jpg=bus@train bus/val/2.jpg=bus@val
        train/train/3.jpg=train@train train/val/4.jpg=train@val""",
    "class and split in one name": """train_cats/1.jpg=cats@train train_dogs/2.jpg=dogs@train
        test_cats/3.jpg=cats@test test_dogs/4.jpg=dogs@test""",
    "class named train": "bus/1.jpg=bus train/2.jpg=train test_tube/3.jpg=test_tube",
    "class named train in splits": """train/bus/1.jpg=bus@train train/train/2.jpg=train@train
        val/bus/3.jpg=bus@val val/train/4.jpg=train@val""",
    "kinds of train": "bullet_train/1.jpg=bullet_train freight_train/2.jpg=freight_train",
    "class named valid": "valid/1.jpg=valid invalid/2.jpg=invalid blank/3.jpg=blank",
    "class named augmented": "augmented/1.jpg=augmented real/1.jpg=real",
    "class named mask": "mask/1.jpg=mask no_mask/1.jpg=no_mask thumbs/1.jpg=thumbs",
    "classes ending in images": "cat_images/1.jpg=cat_images dog_images/1.jpg=dog_images",
    "single letters": "A_/1.jpg=A_ a/2.jpg=a",
    "augmented copies": "Original/a/1.jpg=a Original/b/1.jpg=b Augmented/a/1.jpg=-augmented",
    "masks": """a/images/1.jpg=a a/masks/1.jpg=-mask b/images/2.jpg=b b/images/2_mask.jpg=-mask
        b/thumbnails/2.jpg=-thumbnail""",
    "stanford dogs": "Images/n1-Pug/1.jpg=n1-Pug Images/n2-Chow/2.jpg=n2-Chow examples/3.jpg=-no",
    "unpacked twice": "no/1.jpg=no yes/2.jpg=yes set/no/1.jpg=-second set/yes/2.jpg=-second",
    "splits unpacked twice": """train/a/1.jpg=a@train train/b/2.jpg=b@train test/a/3.jpg=a@test
        xray/train/a/1.jpg=-beside xray/train/b/2.jpg=-beside xray/test/a/3.jpg=-beside""",
    "unpacked twice in a container": """x/a/1.jpg=-second x/b/2.jpg=-second data/x/a/1.jpg=a
        data/x/b/2.jpg=b""",
    "unlabelled beside the classes": "labelled/a/1.jpg=a labelled/b/2.jpg=b new/3.jpg=-no",
    "full copy beside splits": """train/a/1.jpg=a@train train/b/2.jpg=b@train val/a/3.jpg=a@val
        all/a/1.jpg=-beside all/b/2.jpg=-beside""",
    "numbered parts": "part1/a/1.jpg=a part1/b/2.jpg=b part2/a/3.jpg=a part2/c/4.jpg=c",
    "breeds in farms": "x/Gir/1.jpg=Gir x/Toda/2.jpg=Toda y/Gir/3.jpg=Gir y/Toda/4.jpg=Toda",
    "odd suffixes": "a/1=a a/2.jpg%3Fw=a b/3.ppm=b b/4.txt=b",
    "labels in names": """train/cat.0.jpg=cat@train train/cat.1.jpg=cat@train
        train/dog.0.jpg=dog@train train/dog.1.jpg=dog@train test1/1.jpg=-no""",
}
TABLE_LAYOUTS = {
    "kaggle identifiers": (
        "train/1.jpg=0@train train/2.jpg=1@train test/1.jpg=-listed test/2.jpg=-listed",
        {
            "train.csv": "id_code,diagnosis\n1,0\n2,1",
            "test.csv": "id_code\n1\n2",
            "sample_submission.csv": "id_code,diagnosis\n1,0\n2,0",
        },
    ),
    "cassava": (
        "train_images/p.jpg=Mosaic@train train_images/q.jpg=Healthy@train test/r.jpg=-listed",
        {
            "train.csv": "image_id,label\np.jpg,0\nq.jpg,2",
            "label_num_to_disease_map.json": '{"0": "Mosaic", "1": "Blight", "2": "Healthy"}',
        },
    ),
    "flowers": (
        "train/1/p.jpg=rose@train train/10/q.jpg=iris@train valid/10/r.jpg=iris@val",
        {"cat_to_name.json": '{"10": "iris", "1": "rose"}'},
    ),
    "own labels file is no map": ("0/p.jpg=0 1/q.jpg=1", {"breed_labels.json": '["a", "b"]'}),
    "gtsrb": (
        """Train/0/p.png=stop@train Train/1/q.png=yield@train Test/r.png=yield@test
        Meta/0.png=-beside Meta/1.png=-beside""",
        {
            "Train.csv": "Width,ClassId,Path\n3,0,Train/0/p.png\n4,1,Train/1/q.png",
            "Test.csv": "Width,ClassId,Path\n3,1,Test/r.png",
            "Meta.csv": "Path,ClassId,ShapeId\nMeta/0.png,0,1\nMeta/1.png,1,1",
            "signnames.csv": "ClassId,SignName\n0,stop\n1,yield",
        },
    ),
    "tiny imagenet": (
        """train/n01/images/p.JPEG=n01@train train/n02/images/q.JPEG=n02@train
        val/images/val_0.JPEG=n02@val val/images/val_1.JPEG=n01@val test/images/t.JPEG=-listed""",
        {
            "train/n01/n01_boxes.txt": "p.JPEG\t0\t1\t63\t62",
            "val/val_annotations.txt": "val_0.JPEG\tn02\t0\t3\t4\t6\nval_1.JPEG\tn01\t1\t2\t5\t7",
            "wnids.txt": "n01\nn02",
            "words.txt": "n01\tfish, tench\nn02\tbird",
        },
    ),
    "cub": (
        "images/01.A/p.jpg=01.A@train images/01.A/q.jpg=01.A@test images/02.B/r.jpg=02.B@train",
        {
            "images.txt": "1 01.A/p.jpg\n2 01.A/q.jpg\n3 02.B/r.jpg",
            "train_test_split.txt": "1 1\n2 0\n3 1",
            "image_class_labels.txt": "1 1\n2 1\n3 2",
            "classes.txt": "1 01.A\n2 02.B",
        },
    ),
    "food": (
        "images/pie/1.jpg=pie@train images/pie/2.jpg=pie@test images/soup/3.jpg=soup@train",
        {
            "meta/train.txt": "pie/1\nsoup/3",
            "meta/test.txt": "pie/2",
            "meta/train.json": '{"pie": ["pie/1"], "soup": ["soup/3"]}',
            "meta/test.json": '{"pie": ["pie/2"]}',
            "meta/classes.txt": "pie\nsoup",
        },
    ),
    "pets": (
        """images/Pug_1.jpg=Pug@train images/Pug_2.jpg=Pug@test
        images/shiba_inu_1.jpg=shiba_inu@train
        images/shiba_inu_2.jpg=shiba_inu@test annotations/trimaps/Pug_1.png=-mask""",
        {
            "annotations/trainval.txt": "Pug_1 1 2 1\nshiba_inu_1 2 2 2",
            "annotations/test.txt": "Pug_2 1 2 1\nshiba_inu_2 2 2 2",
        },
    ),
    "isic one-hot": (
        """T3_Training_Input/I_1.jpg=MEL@train T3_Training_Input/I_2.jpg=NV@train
        T3_Validation_Input/I_3.jpg=NV@val""",
        {
            "T3_Training_Truth/T3_Training.csv": "image,MEL,NV,UNK\nI_1,1.0,0.0,0.0\nI_2,0,1,0",
            "T3_Validation_Truth/T3_Validation.csv": "image,MEL,NV,UNK\nI_3,0.0,1.0,0.0",
        },
    ),
    "ham": (
        "HAM_images_part_1/I_1.jpg=mel HAM_images_part_2/I_2.jpg=nv",
        {"meta.csv": "lesion_id,image_id,dx,dx_type,age\nL1,I_1,mel,x,4\nL2,I_2,nv,x,5"},
    ),
    "roboflow": (
        "train/p.jpg=a@train train/q.jpg=b@train train/r.jpg=-several train/s.jpg=a@train "
        "valid/p.jpg=b@val",
        {
            "train/_classes.csv": "filename,a,b\np.jpg,1,0\nq.jpg,0,1\nr.jpg,1,1\ns.jpg,1,0",
            "valid/_classes.csv": "filename, a, b\np.jpg, 0, 1",
        },
    ),
    "json lines": (
        "train/p.jpg=a@train test/p.jpg=b@test",
        {
            "train/metadata.jsonl": '{"file_name": "p.jpg", "label": "a"}',
            "test/metadata.jsonl": '{"file_name": "p.jpg", "label": "b"}',
        },
    ),
    "table for each split": (
        "images/p.jpg=a@train images/q.jpg=b@train images/r.jpg=a@val images/s.jpg=b@test",
        {
            "train.txt": "images/p.jpg 0\nimages/q.jpg 1",
            "val.txt": "images/r.jpg 0",
            "test.txt": "images/s.jpg 1",
            "classes.txt": "a\nb",
        },
    ),
    "labelled flat test": (
        "train/a/p.jpg=a@train train/b/q.jpg=b@train test/r.jpg=a@test test/s.jpg=b@test",
        {"test_labels.csv": "file,label\nr.jpg,a\ns.jpg,b"},
    ),
    "codes and names": (
        "x/p.jpg=a@train x/q.jpg=b@val",
        {"birds.csv": "class id,filepaths,labels,data set\n0,x/p.jpg,a,train\n1,x/q.jpg,b,valid"},
    ),
    "is_valid": (
        "x/p.jpg=a@train x/q.jpg=b@val",
        {"t.csv": "path,label,is_valid\nx/p.jpg,a,False\nx/q.jpg,b,True"},
    ),
    "unknown column names": (FLAT, {"t.csv": "foto;raza\np;Gir\nq;Gir\nr;Toda\ns;Toda"}),
    "coco": (FLAT, {"annotations/instances.json": json.dumps(COCO)}),
    "json object": (
        FLAT,
        {"t.json": '{"p.jpg":"Gir","q.jpg":"Gir","r.jpg":"Toda","s.jpg":"Toda"}'},
    ),
    "paths of another computer": (
        "photos/Gir/1.jpg=x photos/Toda/1.jpg=y",
        {"t.csv": "image,choice\nC:\\me\\Gir\\1.jpg,x\nC:\\me\\Toda\\1.jpg,y"},
    ),
    "names repeated in classes": (
        "Gir/1.jpg=Gir Toda/1.jpg=Toda",
        {"t.csv": "filename,label\n1.jpg,Gir\n1.jpg,Toda"},
    ),
    "table wins and omits": (
        "Gir/p.jpg=Gir Gir/q.jpg=Toda Toda/r.jpg=Toda Toda/s.jpg=-listed",
        {"t.csv": "path,breed\nGir/p.jpg,Gir\nGir/q.jpg,Toda\nToda/r.jpg,Toda"},
    ),
    "listed under two labels": (
        "x/p.jpg=-several x/q.jpg=a",
        {"t.csv": "path,breed\nx/p.jpg,a\nx/q.jpg,a\nx/p.jpg,b\nx/q.jpg,a"},
    ),
    "two labelling page exports": (
        "monday/photos/1.jpg=a friday/photos/1.jpg=b",
        {
            "monday/labels.csv": "path,breed,group,predicted,verdict\nphotos/1.jpg,a,7,b,uncertain",
            "friday/labels.csv": "path,breed,group,predicted,verdict\nphotos/1.jpg,b,8,b,confident",
        },
    ),
    "submission template": (
        "train/a/1.jpg=a@train train/b/2.jpg=b@train test/p.jpg=-no test/q.jpg=-no test/r.jpg=-no",
        {"template.csv": "file,label\np.jpg,a\nq.jpg,a\nr.jpg,a"},
    ),
    "class list matching file names": (
        "x/0.jpg=b x/1.jpg=a x/2.jpg=a",
        {"t.csv": "id,label\n0,1\n1,0\n2,0", "classes.csv": "id,label\n0,a\n1,b"},
    ),
    "automl": (
        "images/p.jpg=a@train images/q.jpg=b@val",
        {"t.csv": "TRAIN,gs://bucket/p.jpg,a\nVALIDATION,gs://bucket/q.jpg,b"},
    ),
    "unrelated tables": (
        CLASSES,
        {
            "notes.csv": "site,temperature\nnorth,21 °C".encode("cp1252"),
            "credits.csv": "file,author\np.jpg,Ann\nq.jpg,Bo\nr.jpg,Ann\ns.jpg,Bo",
            "sizes.csv": "file,width,height\np.jpg,1,2\nq.jpg,1,2\nr.jpg,1,2\ns.jpg,1,2",
            "favourites.csv": "path,label\nGir/p.jpg,Gir",
            "broken.json": "{",
            "broken.xlsx": "text",
        },
    ),
    "own outputs": (
        CLASSES,
        {
            "answers.csv": "path,breed,verdict\nGir/p.jpg,Toda,x\nGir/q.jpg,Toda,x",
            "audit.csv": "rank,path,breed,split,problem\n1,Gir/p.jpg,Toda,val,x",
            "exclude.csv": "path\nGir/p.jpg",
        },
    ),
}
AMBIGUOUS_LAYOUTS = {
    "two label columns": (FLAT, "path,label,class\np.jpg,a,b", "--label-column"),
    "unknown columns": (FLAT, "file,site,coat\np.jpg,a,b\nq.jpg,a,c", "--label-column"),
    "two path columns": (FLAT, "left,right,label\np.jpg,q.jpg,a", "--path-column"),
    "category or directories": (
        CLASSES,
        "file,category\np.jpg,x\nq.jpg,y\nr.jpg,x\ns.jpg,y",
        "--label-column",
    ),
    "camera names": ("images/IMG_1.jpg=x images/DSC_2.jpg=x", "", "--label-pattern"),
    "name in two directories": ("a/1.jpg=x b/1.jpg=x", "path,breed\n1.jpg,Gir", "several files"),
    "versions": ("color/a/1.jpg=x color/b/1.jpg=x gray/a/1.jpg=x gray/b/1.jpg=x", "", "--data"),
    "wrapper or class": ("x/a/1.jpg=x x/b/2.jpg=x x/c/3.jpg=x y/4.jpg=x", "", "--label-pattern"),
    "wrong paths": (FLAT, "path,breed\nz.jpg,Gir", "No path in t.csv matches"),
    "not UTF-8": (CLASSES, "path,breed\nGir/p.jpg,Café".encode("cp1252"), "not UTF-8"),
    "UTF-16": (CLASSES, "path,breed\nGir/p.jpg,Gir".encode("utf-16"), "not UTF-8"),
}


def write_layout(root, specification, tables=None):
    expected = dict(entry.split("=") for entry in specification.split())
    for name, content in (dict.fromkeys(expected, PHOTO) | (tables or {})).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return expected


def assert_layout(root, expected, source=None, **settings):
    actual = {}
    for row in discover_images([source or root], settings=Settings(**settings)).itertuples():
        name = Path(row.path).relative_to(root).as_posix()
        keyword = expected.get(name, "")[1:]
        actual[name] = f"{row.breed}@{row.split}".rstrip("@")
        if row.reason:
            actual[name] = f"-{keyword if keyword in row.reason else row.reason}"
    assert actual == expected


@pytest.mark.parametrize("name", DIRECTORY_LAYOUTS)
def test_discover_images_reads_directory_layout(tmp_path, name):
    assert_layout(tmp_path, write_layout(tmp_path, DIRECTORY_LAYOUTS[name]))


@pytest.mark.parametrize("name", TABLE_LAYOUTS)
def test_discover_images_reads_table_layout(tmp_path, name):
    assert_layout(tmp_path, write_layout(tmp_path, *TABLE_LAYOUTS[name]))


@pytest.mark.parametrize("name", AMBIGUOUS_LAYOUTS)
def test_discover_images_names_the_remedy_for_ambiguous_layout(tmp_path, name):
    specification, table, remedy = AMBIGUOUS_LAYOUTS[name]
    write_layout(tmp_path, specification, {"t.csv": table})
    with pytest.raises(UserError, match=remedy):
        discover_images([tmp_path])


def test_column_settings_resolve_an_ambiguous_table(tmp_path):
    table = {"t.csv": "left,right,site,coat\np.jpg,q.jpg,x,red"}
    expected = write_layout(tmp_path, "p.jpg=-listed q.jpg=red", table)
    assert_layout(tmp_path, expected, path_column="right", label_column="coat")


def test_new_class_directory_with_a_known_class_in_its_file_names_is_ambiguous(tmp_path):
    directory = tmp_path / "data/Gir_cross"
    directory.mkdir(parents=True)
    for index in range(2):
        (directory / f"Gir_{index}.jpg").write_bytes(PHOTO)

    def read_labels(**values):
        options = LayoutOptions(known_class_names=["Gir", "Toda"], **values)
        return {s.label for s in resolve_layout(tmp_path / "data", options, tmp_path).samples}

    with pytest.raises(UserError, match=r"'Gir_cross'.*'Gir'.*--label-pattern '/\(Gir_cross\)/'"):
        read_labels()
    assert read_labels(label_pattern="/(Gir_cross)/") == {"Gir_cross"}
    directory.rename(directory.with_name("Gir"))
    assert read_labels() == {"Gir"}


def test_unknown_label_column_lists_the_columns(tmp_path):
    write_layout(tmp_path, CLASSES, {"t.csv": "path,breed\nGir/p.jpg,Gir"})
    with pytest.raises(UserError, match="no column 'coat'; its columns are path, breed"):
        discover_images([tmp_path], settings=Settings(label_column="coat"))


def test_label_pattern_overrides_directories(tmp_path):
    expected = write_layout(tmp_path, "x/7-Gir.jpg=Gir y/8-Toda.jpg=Toda y/9.jpg=-label_pattern")
    assert_layout(tmp_path, expected, label_pattern=r"-(\w+)\.")


def test_missing_file_is_not_matched_to_another_class(tmp_path):
    write_layout(tmp_path, "Toda/1.jpg=x", {"t.csv": "path,breed\nGir/1.jpg,Gir\nToda/1.jpg,Toda"})
    assert_layout(tmp_path, {"Gir/1.jpg": "Gir", "Toda/1.jpg": "Toda"})


def test_explicit_table_lists_the_photos_that_it_omits(tmp_path):
    table = {"t.txt": "x/a b/p.jpg Red Sindhi\nx/c/q.jpg Gir"}
    expected = write_layout(
        tmp_path, "x/c/q.jpg=Gir x/d/r.jpg=-listed", table | {"x/a b/p.jpg": ""}
    )
    assert_layout(tmp_path, expected | {"x/a b/p.jpg": "Red Sindhi"}, tmp_path / "t.txt")


def test_workbook_sheets_give_the_splits(tmp_path):
    expected = write_layout(tmp_path, "x/1.jpg=7@train x/2.jpg=007@test")
    workbook = openpyxl.Workbook()
    for title, row in (("train", [1, 7.0]), ("test", [2, "007"])):
        sheet = workbook.create_sheet(title)
        for cells in (["My herd"], ["id", "label"], row):
            sheet.append(cells)
    workbook.save(tmp_path / "t.xlsx")
    assert_layout(tmp_path, expected, tmp_path / "t.xlsx")


def test_mask_directory_is_recognized_by_its_content(tmp_path):
    Image.new("L", (8, 8)).save(buffer := io.BytesIO(), "PNG")
    expected = write_layout(
        tmp_path, "a/1.jpg=a b/1.jpg=b a_masks/1.png=-mask", {"a_masks/1.png": buffer.getvalue()}
    )
    assert_layout(tmp_path, expected)


def test_layout_accounts_for_every_file(tmp_path):
    names = """a/._1.jpg a/Thumbs.db a/@eaDir/1.jpg/SYNOPHOTO_THUMB_M.jpg __MACOSX/a/1.jpg README.md
        a/.ipynb_checkpoints/1.jpg cache/.breed-classifier cache/1.jpg notes.txt more.zip"""
    files = dict.fromkeys(names.split(), "text") | {"a/clip.mp4": b"\0\0\0\x18ftypmp42"}
    write_layout(tmp_path, "a/1.jpg=a b/2.jpg=b", files)
    layout = resolve_layout(tmp_path, LayoutOptions(), tmp_path)
    assert layout.ignored_counts == {
        "hidden or system file": 5,
        "output of this program": 2,
        "not an image": 2,
    }
    assert {s.path.name: s.label or s.skip_reason.split(",")[0] for s in layout.samples} == {
        "1.jpg": "a",
        "2.jpg": "b",
        "clip.mp4": "a video",
        "more.zip": "an archive",
    }


def write_archive(path, files):
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w") as zip_file:
            for name, content in files.items():
                zip_file.writestr(name, content)
        return path
    with tarfile.open(path, "w:gz") as tar_file:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            tar_file.addfile(member, io.BytesIO(content))
    return path


@pytest.mark.parametrize("name", ["data.zip", "data.tar.gz"])
def test_archive_is_extracted_into_the_cache(tmp_path, name):
    archive = write_archive(tmp_path / name, {"x/गिर/1.jpg": PHOTO, "x\\Toda\\2.jpg": PHOTO})
    images = discover_images([archive], cache_directory=tmp_path / "cache")
    assert sorted(images["breed"]) == ["Toda", "गिर"]
    assert Path(images["path"][0]).is_relative_to(tmp_path / "cache")
    assert Path(images["path"][0]).read_bytes() == PHOTO


@pytest.mark.parametrize("name", ["data.zip", "data.tar.gz"])
@pytest.mark.parametrize(
    ("member", "limits", "message"),
    [
        ("../1.jpg", {}, "outside the archive"),
        ("a/1.jpg", {"MAX_ARCHIVE_FILES": 1}, "limit of 1 files"),
        ("a/1.jpg", {"MAX_EXTRACTED_BYTES": 100}, "expands over the limit"),
    ],
)
def test_unsafe_archive_leaves_no_file(tmp_path, monkeypatch, name, member, limits, message):
    for key, value in limits.items():
        monkeypatch.setattr(archives, key, value)
    archive = write_archive(tmp_path / name, {"b/2.jpg": PHOTO, member: PHOTO})
    with pytest.raises(UserError, match=message):
        discover_images([archive], cache_directory=tmp_path / "cache")
    assert list(tmp_path.rglob("*.jpg")) == []


def test_truncated_archive_raises_user_error(tmp_path):
    archive = write_archive(tmp_path / "data.tar.gz", {"a/1.jpg": PHOTO})
    archive.write_bytes(archive.read_bytes()[:300])
    with pytest.raises(UserError, match="cannot extract"):
        discover_images([archive], cache_directory=tmp_path / "cache")

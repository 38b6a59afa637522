"""The format `xmp`, checked with exiftool."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from ltta import Exporter, UserError

from helpers.files import read_files, write_image

pytestmark = pytest.mark.skipif(shutil.which("exiftool") is None, reason="exiftool is not installed")

RAW_SIDECAR = """<?xpacket begin="\ufeff" id="W5M0MpCehiHzreSzNTczkc9d"?>
<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">
<rdf:Description rdf:about="" xmlns:crs="http://ns.adobe.com/camera-raw-settings/1.0/" crs:Exposure2012="+0.50"
 xmlns:dc="http://purl.org/dc/elements/1.1/" dc:subject="holiday"/>
</rdf:RDF></x:xmpmeta>
<?xpacket end="w"?>"""


def run_exiftool(*arguments):
    return subprocess.run(["exiftool", *map(str, arguments)], check=True, capture_output=True, text=True).stdout


def write_tags(path, *assignments):
    run_exiftool("-overwrite_original", *assignments, path)


def read_tags(path):
    """Return the XMP tags of a valid file. The items of a list are joined by semicolons."""
    (tags,) = json.loads(run_exiftool("-json", "-sep", ";", "-validate", "-warning", "-XMP:all", path))
    assert tags.pop("Validate") == "OK", tags
    return {name: value for name, value in tags.items() if name not in ("SourceFile", "XMPToolkit", "About")}


def list_sidecars(directory):
    return [name for name in read_files(directory) if name.lower().endswith(".xmp")]


@pytest.mark.parametrize(
    ("sidecar_names", "expected_name"), [("auto", "a.jpg.xmp"), ("digikam", "a.jpg.xmp"), ("lightroom", "a.xmp")]
)
def test_new_sidecar_has_keyword(make_exporter, image_directory, sidecar_names, expected_name):
    class_name = 'R&D <"猫">'
    exporter = make_exporter({"a.jpg": class_name, "b.jpg": "(none)"})
    sources = read_files(image_directory)

    exporter.write_xmp(image_directory, sidecar_names=sidecar_names)

    assert list_sidecars(image_directory) == [expected_name]
    assert read_tags(image_directory / expected_name)["Subject"] == class_name
    assert read_files(image_directory).items() >= sources.items()
    assert exporter.write_xmp(image_directory, sidecar_names=sidecar_names).file_changes == (0, 1, 0)


def test_keyword_is_added_replaced_and_removed_in_every_field(make_exporter, image_directory):
    exporter = make_exporter({"a.jpg": "cat/lynx"})
    sidecar_path = image_directory / "a.jpg.xmp"
    hierarchies = ["-HierarchicalSubject=Places|Oslo", "-TagsList=Places/Oslo", "-LastKeywordXMP=Places/Oslo"]
    write_tags(sidecar_path, "-Subject=Oslo", "-Rating=4", "-CatalogSets=Places|Oslo", *hierarchies)
    original_tags = read_tags(sidecar_path)

    exporter.write_xmp(image_directory)
    tags = read_tags(sidecar_path)
    assert (tags["Subject"], tags["TagsList"]) == ("Oslo;cat/lynx", "Places/Oslo;cat\\lynx")

    # Another program rewrites the sidecar between the exports.
    write_tags(sidecar_path, "-Label=Red")
    make_exporter({"a.jpg": "dog"}).write_xmp(image_directory)
    assert read_tags(sidecar_path) == {
        "Subject": "Oslo;dog",
        "HierarchicalSubject": "Places|Oslo;dog",
        "CatalogSets": "Places|Oslo;dog",
        "TagsList": "Places/Oslo;dog",
        "LastKeywordXMP": "Places/Oslo;dog",
        "Rating": 4,
        "Label": "Red",
        "AddedKeywords": "dog",
    }

    make_exporter({"a.jpg": "dog"}, {"a.jpg": "(none)"}).write_xmp(image_directory)
    assert read_tags(sidecar_path) == original_tags | {"Label": "Red"}


def test_user_keyword_equal_to_class_is_never_removed(make_exporter, image_directory):
    exporter = make_exporter({"a.jpg": "cat"})
    write_tags(image_directory / "a.xmp", "-Subject=Cat")

    exporter.write_xmp(image_directory)
    make_exporter({"a.jpg": "dog"}).write_xmp(image_directory)

    assert list_sidecars(image_directory) == ["a.xmp"]
    assert read_tags(image_directory / "a.xmp")["Subject"] == "Cat;dog"


def test_keyword_removed_by_user_is_not_added_again(make_exporter, image_directory):
    exporter = make_exporter({"a.jpg": "cat"})
    exporter.write_xmp(image_directory)
    write_tags(image_directory / "a.jpg.xmp", "-Subject=kitten")

    exporter.write_xmp(image_directory)

    assert read_tags(image_directory / "a.jpg.xmp")["Subject"] == "kitten"


def test_retouched_image_keeps_its_keyword(make_exporter, image_directory):
    make_exporter({"a.jpg": "cat", "b.jpg": "dog"}).write_xmp(image_directory)
    write_image(image_directory / "a.jpg", seed=0)

    Exporter(image_directory, "photos.state").write_xmp(image_directory)

    assert read_tags(image_directory / "a.jpg.xmp")["Subject"] == "cat"


@pytest.mark.parametrize("extension", ["jpg", "png", "tif", "webp", "avif"])
def test_new_sidecar_includes_embedded_xmp(make_exporter, image_directory, extension):
    image_path = write_image(image_directory / f"a.{extension}", seed=0)
    write_tags(image_path, "-XMP:Subject=Oslo", "-XMP:Rating=5", "-XMP-crs:Exposure2012=1")

    make_exporter({image_path.name: "cat"}).write_xmp(image_directory)

    assert read_tags(f"{image_path}.xmp") == {"Subject": "Oslo;cat", "Rating": 5, "AddedKeywords": "cat"}


def test_new_sidecar_includes_iptc_and_windows_keywords(make_exporter, image_directory):
    image_path = write_image(image_directory / "a.jpg", seed=0)
    write_tags(image_path, "-IPTC:Keywords=Tromsø", "-IPTC:Keywords=fjord", "-XPKeywords=fjord;snow")

    make_exporter({"a.jpg": "cat"}).write_xmp(image_directory)

    assert read_tags(f"{image_path}.xmp")["Subject"] == "Tromsø;fjord;snow;cat"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_develop_settings_stay_in_their_own_sidecar(make_exporter, image_directory, encoding):
    exporter = make_exporter({"a.jpg": "cat"})
    (image_directory / "a.XMP").write_text(RAW_SIDECAR, encoding=encoding)

    exporter.write_xmp(image_directory, sidecar_names="digikam")

    expected_tags = {"Subject": "holiday;cat", "AddedKeywords": "cat"}
    assert read_tags(image_directory / "a.jpg.xmp") == expected_tags
    assert read_tags(image_directory / "a.XMP") == expected_tags | {"Exposure2012": "+0.50"}


def test_images_with_one_stem_and_different_classes_get_separate_sidecars(make_exporter, image_directory):
    labels = {"a.jpg": "cat", "A.png": "dog", "b.jpg": "cat", "b.png": "cat"}

    make_exporter(labels).write_xmp(image_directory, sidecar_names="lightroom")

    assert list_sidecars(image_directory) == ["A.png.xmp", "a.jpg.xmp", "b.xmp"]


@pytest.mark.parametrize("sidecar_names", ["auto", "lightroom"])
def test_image_with_two_extensions_does_not_take_another_sidecar(make_exporter, image_directory, sidecar_names):
    make_exporter({"a.jpg": "cat"}).write_xmp(image_directory)

    make_exporter({"a.jpg": "cat", "a.jpg.png": "dog"}).write_xmp(image_directory, sidecar_names=sidecar_names)

    assert read_tags(image_directory / "a.jpg.xmp")["Subject"] == "cat"
    assert read_tags(image_directory / "a.jpg.png.xmp")["Subject"] == "dog"


@pytest.mark.parametrize("content", [b"<x:xmpmeta", b"<html/>", b"\xff\xd8\0", b"<!DOCTYPE x><x/>"])
def test_malformed_sidecar_is_reported_and_preserved(make_exporter, image_directory, run_cli, content):
    make_exporter({"a.jpg": "cat", "b.jpg": "dog"})
    (image_directory / "a.jpg.xmp").write_bytes(content)
    (image_directory / "b.jpg.xmp").touch()

    exit_code, output = run_cli("export", "photos", "--state", "photos.state", "--format", "xmp", "--out", "photos")

    assert exit_code == 1
    assert "Not updated 'a.jpg.xmp': it is not" in output
    assert (image_directory / "a.jpg.xmp").read_bytes() == content
    assert read_tags(image_directory / "b.jpg.xmp")["Subject"] == "dog"


def test_overlong_sidecar_name_fails_only_that_image(make_exporter, image_directory):
    result = make_exporter({f"{'a' * 250}.jpg": "cat", "b.jpg": "dog"}).write_xmp(image_directory)

    assert list(result.failures.values()) == ["file name too long"]
    assert result.class_counts == {"dog": 1}


def test_separate_output_directory_gets_updated_copies(make_exporter, image_directory):
    exporter = make_exporter({"trip/a.jpg": "cat", "b.jpg": "dog"})
    write_tags(image_directory / "trip/a.xmp", "-Subject=Oslo")
    exporter.write_xmp("sidecars")
    write_tags(image_directory / "trip/a.xmp", "-Rating=3")
    sources = read_files(image_directory)

    make_exporter({"trip/a.jpg": "dog", "b.jpg": "(none)"}).write_xmp("sidecars")

    assert list_sidecars(Path("sidecars")) == ["trip/a.xmp"]
    assert read_tags("sidecars/trip/a.xmp") == {"Subject": "Oslo;dog", "Rating": 3, "AddedKeywords": "dog"}
    assert read_files(image_directory) == sources


def test_user_sidecar_in_separate_output_directory_is_not_replaced(make_exporter):
    exporter = make_exporter({"a.jpg": "cat"})
    Path("sidecars").mkdir()
    write_tags("sidecars/a.jpg.xmp", "-Subject=Oslo")

    with pytest.raises(UserError, match="was not written by ltta export"):
        exporter.write_xmp("sidecars")

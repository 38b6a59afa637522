import pytest

from ltta.data.class_names import (
    MAX_CLASSES,
    find_class_indices,
    format_class_name,
    get_class_sort_key,
    validate_class_count,
    validate_descriptive_names,
)
from ltta.errors import UserError


def test_find_class_indices_ignores_case_whitespace_and_underscores():
    assert find_class_indices([" Sea  Lion", "ant"], ["ANT", "sea_lion"], source_name="The prior") == [1, 0]


def test_find_class_indices_assigns_duplicates_in_order():
    actual = find_class_indices(["missile"] * 3, ["missile", "ant", "missile"], source_name="The prior")

    assert actual == [0, 2, 2]


def test_find_class_indices_reports_missing_names():
    with pytest.raises(UserError, match=r"The prior lacks 1 of the 2 classes: \['bee'\]"):
        find_class_indices(["ant", "bee"], ["ant"], source_name="The prior")


@pytest.mark.parametrize("count", [1, MAX_CLASSES + 1])
def test_validate_class_count_rejects_count_out_of_range(count):
    with pytest.raises(UserError, match=f"animals has {count:,} classes"):
        validate_class_count(count, source_name="animals")


def test_find_class_indices_ignores_unicode_normal_form():
    assert find_class_indices(["CHE\u0302NE"], ["oak", "chêne"], source_name="The prior") == [1]


def test_class_sort_key_keeps_unicode_normal_form():
    assert sorted(["Fir", "e\u0301rable", "épicéa"], key=get_class_sort_key) == ["e\u0301rable", "Fir", "épicéa"]


@pytest.mark.parametrize(
    ("name", "expected"),
    [("n01440764", "tench"), ("n00005787", "benthos"), ("n04008634", "projectile, missile"), ("red_fox", "red fox")],
)
def test_format_class_name_maps_synset_ids(name, expected):
    assert format_class_name(name) == expected


@pytest.mark.parametrize("class_names", [["0", "1"], ["001", "002", "other"], ["n99999998", "n99999999"]])
def test_validate_descriptive_names_rejects_ids(class_names):
    with pytest.raises(UserError, match="only digits or unknown synset ids"):
        validate_descriptive_names(class_names, source_name="The class list", remedy="or add descriptions")


@pytest.mark.parametrize("class_names", [[], ["747", "A320"], ["707-320", "737-200"], ["n01440764", "n01443537"]])
def test_validate_descriptive_names_accepts_names_with_digits(class_names):
    validate_descriptive_names(class_names, source_name="The class list", remedy="or add descriptions")

from pathlib import Path
from types import SimpleNamespace

import pytest
from openpyxl import Workbook

from gpu_seg import InputError
from gpu_seg.io.sample_sheet import read_sample_sheet


class FakeResult:
    def __init__(self, location, field=""):
        self.input, self.field = location, SimpleNamespace(name=field, well="")
        self.metadata = SimpleNamespace(image_locations=[location])
        self.name = Path(location).name.partition(".")[0] + (field and f"__{field}")


RESULTS = [
    FakeResult("/data/day1/a.ome.tif"),
    FakeResult("/data/day1/b.ome.tif"),
    FakeResult("/data/day2/b.ome.tif"),
    FakeResult("/data/plate.zarr", "A1_0"),
    FakeResult("/data/plate.zarr", "A1_1"),
    FakeResult("/data/plate.zarr", "A10_0"),
]
SHEET = "input,sample,group\na.ome.tif,007,Contrôle\nday2/b.ome.tif,NA,10 µM\n"
EXPECTED = [("007", "Contrôle", [0]), ("NA", "10 µM", [2])]


@pytest.fixture
def read_sheet(tmp_path):
    def read(content):
        path = tmp_path / "samples.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_sample_sheet(path, RESULTS)

    return read


def list_samples(sheet):
    return [(s.name, s.group, [RESULTS.index(r) for r in s.results]) for s in sheet.samples]


@pytest.mark.parametrize(
    "content",
    [
        SHEET,
        SHEET.encode("utf-8-sig"),
        SHEET.replace(",", ";").replace("\n", "\r\n").encode("cp1252"),
        SHEET.replace(",", "\t").encode("utf-16"),
        SHEET.replace("\n", "\r"),
        "sep=,\nExperiment 4,,\n\n" + SHEET.replace(",", " , ") + ",,\n",
        SHEET.replace("input,sample,group", "Input,SAMPLE,Group,notes"),
    ],
)
def test_saved_variants_give_identical_samples(read_sheet, content):
    sheet = read_sheet(content)
    assert list_samples(sheet) == EXPECTED
    assert sheet.groups == ["Contrôle", "10 µM"]
    assert "left out: b, plate__A1_0" in sheet.describe_unlisted()


def test_short_utf8_sheet_is_not_read_as_windows_1252(read_sheet):
    assert read_sheet("input,sample,group\r\na,s0,aΩ\r\n").groups == ["aΩ"]


def test_workbook_with_merged_cells_and_numeric_names(tmp_path):
    workbook = Workbook()
    worksheet = workbook.create_sheet()
    for row in ("input", "sample", "group"), ("a", 1, "x"), ("day2", 2, None):
        worksheet.append(row)
    worksheet.merge_cells("C2:C3")
    workbook.save(tmp_path / "samples.xlsx")
    sheet = read_sample_sheet(tmp_path / "samples.xlsx", RESULTS)
    assert list_samples(sheet) == [("1", "x", [0]), ("2", "x", [2])]


@pytest.mark.parametrize(
    ("spelling", "field", "expected"),
    [
        ("/data/day1/b.ome.tif", "", [1]),
        (r"D:\imaging\day2\B.OME.TIF", "", [2]),
        ("./day1/a.ome.tif", "", [0]),
        ("day1/", "", [0, 1]),
        ("plate.zarr", "", [3, 4, 5]),
        ("plate.zarr", "A1", [3, 4]),
        ("plate__A10_0", "", [5]),
    ],
)
def test_input_spellings_select_results(read_sheet, spelling, field, expected):
    sheet = read_sheet(f"input,field,sample,group\n{spelling},{field},s,g\n")
    assert list_samples(sheet) == [("s", "g", expected)]


def test_pair_column_allows_one_sample_name_in_several_groups(read_sheet):
    sheet = read_sheet("input,sample,group,pair\nday1,p1,before,1\nday2,p1,after,1\n")
    assert sheet.is_paired
    assert list_samples(sheet) == [("p1", "before", [0, 1]), ("p1", "after", [2])]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (SHEET + "c.tif,s,g", r"line 4: input 'c.tif' matches no result"),
        (SHEET + "day3/b.ome.tif,s,g", "matches no result"),
        (SHEET + "b.ome.tif,s,g", "matches /data/day1/b.ome.tif and /data/day2/b.ome.tif"),
        (SHEET + "a.ome.tif,s,g", "already in sample '007' on line 2"),
        (SHEET + "plate.zarr,007,g", "sample '007' is in group 'g', but in 'Contrôle'"),
        (SHEET + "plate.zarr,s,10µM", "differs only in case or spacing"),
        (SHEET + "plate.zarr,s,", "line 4: the column 'group' is empty"),
        (SHEET + "plate.zarr,s,0,5 µM", "line 4: 4 cells"),
        ("input,sample,condition\na,s,g", "missing: group"),
        ("input,sample,group\n", "no rows"),
        ("input,sample,group,pair\nday1,s,g,1\nday2,t,g,1", "pair '1' already has sample 's'"),
    ],
)
def test_invalid_sheet_error_names_the_cause(read_sheet, content, message):
    with pytest.raises(InputError, match=message):
        read_sheet(content)

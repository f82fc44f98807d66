import pandas as pd
import pytest

from gpu_seg import InputError
from gpu_seg.validation.spot_tables import read_spots

EXPECTED = [[1234, 20500], [150.5, 300]]


@pytest.mark.parametrize(
    "content",
    [
        b"y,x\n1234,20500\n150.5,300\n",
        "\ufeffX ;Y (px)\r\n20500;1234\r\n\r\n300;150,5\r\n;\r\n".encode(),
        b"Slide 7\n\nindex\taxis-0\taxis-1\n0\t1234\t20500\n1\t150.5\t300",
        b"index,axis-0,axis-1,axis-2\n0,2.0,1234,20500\n1,2.0,150.5,300\n",
        b"row,column,y,x\nA,1,1234,20500\nA,1,150.5,300\n",
        b'y,x\n"1,234","20,500"\n150.5,300\n',
        b"y;x\n1.234;20.500\n150,5;300\n",
        "y;x\n1\u202f234;20'500\n150,500;3e2\n".encode(),
        b"name,y,x\na,1234,20500\nSubtotal,1234,20500\nb,150.5,300\nTotal:,1384.5,20800\n",
        b" ,X,Y\n1,20500,1234\n2,300,150.500\nMean,10400,692.250\nSD,1,1\n",
        "y,x,area (µm²)\n1234,20500,1\n150.5,300,1\n".encode("cp1252"),
        "y\tx\n1234\t20500\n150.5\t300\n".encode("utf-16"),
    ],
    ids=[
        "plain",
        "decimal comma",
        "napari",
        "napari with three axes",
        "plate columns",
        "thousands comma",
        "thousands point",
        "thousands space",
        "totals",
        "ImageJ summary",
        "Windows-1252",
        "UTF-16",
    ],
)
def test_saved_table_variants_give_the_same_positions(tmp_path, content):
    (tmp_path / "a.csv").write_bytes(content)
    assert read_spots(tmp_path / "a.csv").to_numpy().tolist() == EXPECTED


@pytest.mark.parametrize("suffix", [".xlsx", ".parquet"])
def test_binary_tables_give_the_same_positions(tmp_path, suffix):
    table, path = pd.DataFrame(EXPECTED, columns=["Y", "X"]), tmp_path / f"a{suffix}"
    (table.to_excel if suffix == ".xlsx" else table.to_parquet)(path)
    assert read_spots(path).to_numpy().tolist() == EXPECTED


@pytest.mark.parametrize(("decimal", "expected"), [(".", 1234), (",", 1.234)])
def test_decimal_option_resolves_an_ambiguous_value(tmp_path, decimal, expected):
    (tmp_path / "a.csv").write_text('y,x\n"1,234",300\n')
    assert read_spots(tmp_path / "a.csv", decimal)["y"].tolist() == [expected]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a,b\n1,2", "header row with the columns y, x"),
        ("y (um),x (um)\n1,2", "header row with the columns y, x"),
        ("y,x\n1,2\n3,n/a", "'n/a' in row 3"),
        ('y,x\n150,300\n"1,234",7', "'1,234' in row 3 is ambiguous: 1.234 or 1234.*--decimal"),
        ("y;x\n1.234;7", "'1.234' in row 2 is ambiguous"),
        ("y,x\n10,20\n30,50\n40,70", "row 4 is the sum of the rows above"),
        ("axis-0,axis-1,axis-2\n0,1,2\n1,5,6", "axis-0 has 2 different values"),
        ("result,y,x\na,1,2\nb,5,6", "result has 2 different values"),
    ],
)
def test_invalid_or_ambiguous_table_raises_input_error(tmp_path, text, cause):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(InputError, match=cause):
        read_spots(tmp_path / "a.csv")

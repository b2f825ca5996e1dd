import csv
import io

import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from milzoo.data.table import clean, read_table
from milzoo.errors import InputError

EXPECT = ["slide_id", "label"]
quick = settings(max_examples=60, derandomize=True, deadline=None, database=None)


@pytest.mark.parametrize(
    "text",
    [
        "slide_id,label\n007,NA\n12,None",
        "\ufeffSlide ID ,LABEL\r\n007, NA\r\n\r\n12,None\xa0\r\n,\r\n",
        "sep=;\nslide_id;label;\n007;NA;\n12;None;\n",
        'Cohort of May, final\n\nExported\tby me\n"label"\t"slide-id"\nNA\t007\nNone\t12\n',
        "slide_id;label;age\r007;NA;61,5\r12;None;70,5",
    ],
)
def test_tables_as_people_save_them(text, tmp_path):
    (tmp_path / "t.csv").write_bytes(text.encode())
    table = read_table(tmp_path / "t.csv", EXPECT)
    assert (table["slide_id"], table["label"]) == (["007", "12"], ["NA", "None"])


def test_a_workbook_reads_as_it_looks(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Read me", "first"])
    sheet = book.create_sheet("Cases")
    for row in [["Title"], [], EXPECT, [7, "NA"], [12.0, 1.5]]:
        sheet.append(row)
    sheet["A4"].number_format = "000"
    book.save(tmp_path / "t.xlsx")
    table = read_table(tmp_path / "t.xlsx", EXPECT)
    assert (table.rows, table.lines) == ([["007", "NA"], ["12", "1.5"]], [4, 5])
    book.copy_worksheet(sheet)["B5"] = "other"
    book.save(tmp_path / "t.xlsx")
    with pytest.raises(InputError, match="several sheets"):
        read_table(tmp_path / "t.xlsx", EXPECT)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("t.csv", "slide_id,label\né,x".encode("cp1252"), "not UTF-8"),
        ("t.csv", b"slide_id,label\n", "no rows"),
        ("t.csv", b"slide_id,label\na,x\nb,grade 1, low\n", "row 3"),
        ("t.csv", b'slide_id,label\na,"x\nb,y\n', "quotes"),
        ("t.csv", b"slide_id,label,label\na,x,y\n", "two columns"),
        ("t.xlsx", b"slide_id,label\n", "not an Excel workbook"),
    ],
)
def test_a_refusal_names_the_cause(name, content, cause, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=cause):
        read_table(tmp_path / name, EXPECT)["label"]


@quick
@given(
    st.lists(st.lists(st.text('07aé.,;\t"\n ', max_size=5), min_size=2, max_size=2), max_size=6),
    st.sampled_from(",;\t"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_what_is_written_is_read(tmp_path_factory, rows, separator, quoting):
    rows = [["a", "b"], *rows]
    text = io.StringIO()
    csv.writer(text, delimiter=separator, quoting=quoting).writerows([EXPECT, *rows])
    path = tmp_path_factory.getbasetemp() / "written.csv"
    path.write_bytes(text.getvalue().encode())
    cleaned = [list(map(clean, row)) for row in rows]
    assert read_table(path, EXPECT).rows == list(filter(any, cleaned))


@quick
@given(st.binary(max_size=40) | st.text('a,;\t"\r\n\0 ', max_size=40).map(str.encode))
def test_any_file_gives_a_rectangle_or_a_message(tmp_path_factory, content):
    path = tmp_path_factory.getbasetemp() / "any.csv"
    path.write_bytes(content)
    try:
        table = read_table(path)
    except InputError as error:
        assert str(path) in str(error)  # noqa: PT017
    else:
        assert {len(row) for row in table.rows} == {len(table.columns)}


def test_real_tables(real_data):
    metadata = real_data("metadata")
    names = ["slide", "label", "type", "size"]
    camelyon = read_table(metadata / "camelyon16" / "reference.csv", columns=names)
    assert (len(camelyon.rows), camelyon["label"].count("Tumor")) == (129, 49)
    assert "None" in camelyon["size"]
    assert len(read_table(metadata / "panda" / "train.csv").rows) == 10_616
    assert "NA" in [row[0] for row in read_table(metadata / "tcga" / "tissueSourceSite.tsv").rows]

import io

import openpyxl
import pytest

from standpipe.errors import BadFileError
from tests.tabular.helpers import build_zip
from tests.tabular.workbooks import build_sheet

PAGES = "Page,Views,Revenue\nhome,30,10.50\nsale,20,4.50\n"
PAGE_ROWS = [["home", "30", "10.50"], ["sale", "20", "4.50"]]


@pytest.mark.parametrize("chunk_bytes", [1, 1 << 20])
@pytest.mark.parametrize(
    "last_row",
    [
        "Total,50,15.00\n",
        "GRAND TOTAL:,50,15",
        "Total (2 pages),50,$15.00\n\n,,\n",
        "Summe,,15.0\n",
        "Total views,50,15.00\n",
        "Total,50,15.01\n",
    ],
)
def test_totals_row_is_skipped_and_counted(read_content, last_row, chunk_bytes):
    result = read_content(PAGES + last_row, chunk_bytes=chunk_bytes)
    assert (result.rows, result.lines) == (PAGE_ROWS, [2, 3])
    assert result.skipped_rows == {"totals row": 1}


@pytest.mark.parametrize(
    "content",
    [
        'Page;Revenue\na;"1.000,50"\nb;2,25\nGesamt;1.002,75\n',
        'Page,Views\na,"1,000"\nb,2\nTotal,"1,002"\n',
        "Page,Profit\na,-1\nb,(2)\nTotal,-3\n",
        "Date,Page,Views,Bounce Rate\n2026-01-01,a,1,0.5\n2026-01-02,b,2,0.7\n,Total,3,0.6\n",
        build_sheet(["Page", "Revenue"], ["a", 0.1], ["b", 0.2], ["Total", 0.1 + 0.2]),
        "Page,Unique Visitors\na,30\nb,20\nTotal,50\n",
        "Page,Visits,Visitors\na,30,10\nb,20,8\nTotal,50,15\n",
        "Year,Page,Views\n2026,a,1\n2026,b,2\n2026,Total,3\n",
        "Id,Name,Points\n101,Ada,5\n102,Bo,7\nTotal,2,12\n",
    ],
    ids=[
        "decimal comma",
        "grouping",
        "negative",
        "rate",
        "sheet",
        "unique",
        "distinct",
        "year",
        "count",
    ],
)
def test_totals_row_is_recognized_in_any_number_notation(read_content, content):
    result = read_content(content)
    assert (result.lines, result.skipped_rows) == ([2, 3], {"totals row": 1})


@pytest.mark.parametrize("chunk_bytes", [1, 1 << 20])
@pytest.mark.parametrize(
    "content",
    [
        PAGES + "Total,7,1.00\n",
        "Id,Name,Points\n1,Ada,0\n2,Bo,0\n3,Suma,0\n",
        "Email,Name,Points\na@example.com,Ada,1\ns@example.com,Suma,1\n",
        "Term,Orders\nboots,0\nsum of all fears,0\n",
        "Page,Orders\n/home,1\n/cart,1\n/total,2\n",
        PAGES + "Total,,\n",
        PAGES + "Total Gym,50,15.00\n",
        PAGES + "Total,50,99.00\ncart,1,1.00\n",
        "Page,Views\nhome,1\ntotal,1\ncart,2\n",
        "Page,Views\nhome,0\nsale,0\ntotal,0\ncart,2\n",
        "Product,Units\nCrest,5\nColgate Total,5\n",
        "Rating,Count\nGood,5\nPoor,3\nAverage,4\n",
        "Brand,Sales\nTotal,5\nShell,5\n",
        "Key,Name,Email,Orders\nA,Ada,a@x.com,1\nB,Bo,b@x.com,1\nC,Total,s@x.com,2\n",
        "First,Last,OptIn\nAda,King,1\nBo,Li,0\nCy,Sum,1\n",
        "Term,Searches\nshoes,1\nhat,1\ncolgate total,2\nmax,1\n",
        "Area,Sales\nAisne,2\nOise,3\nSomme,5\nVar,1\n",
        "Product,Units\nColgate,4\nColgate Total,4\n",
        "Brand,Sales\n" + "Shell,1\nBP,2\nTotal,9\n" * 3 + "Shell,1\nBP,2\nTotal,3\n",
        "Id,Name\n1,Ada\n2,Bo\n3,Total\n",
    ],
)
def test_data_row_with_totals_label_is_kept(read_content, content, chunk_bytes):
    result = read_content(content, chunk_bytes=chunk_bytes)
    assert result.rows[-1][0] == content.splitlines()[-1].split(",")[0]
    assert (len(result.rows), result.skipped_rows) == (content.count("\n") - 1, {})


@pytest.mark.parametrize("chunk_bytes", [1, 1 << 20])
@pytest.mark.parametrize(
    ("rows", "data_lines"),
    [
        ("a,1 b,2 Total,3 Average,1.5 Max,2", [2, 3]),
        ("a,1 b,1 c,1 d,1 e,1 Total,5 f,7", [2, 3, 4, 5, 6, 8]),
        ("Total,5 a,1 b,1 c,1 d,1 e,1", [3, 4, 5, 6, 7]),
        ("a,1 b,2 Total,3 a,4 Total,4 a,1 b,5 Total,6", [2, 3, 5, 7, 8]),
        ("Total,3 a,1 b,2 Total,9 a,4 b,5", [3, 4, 6, 7]),
        ("Total,3 a,1 b,2 Total,3", [3, 4]),
        ("a,1 b,2 Total,3 Page,Views c,4 d,5 Total,9", [2, 3, 6, 7]),
        ("a,1 b,2 Subtotal,3 c,4 Subtotal,4 Total,7", [2, 3, 5]),
        ("Total,9 a,1 b,2 Total,12", [2, 3, 4]),
        ("a,1 Average,2 Total,3", [2, 3]),
    ],
)
def test_totals_rows_are_skipped_at_any_position(read_content, rows, data_lines, chunk_bytes):
    result = read_content("\n".join(["Page,Views", *rows.split()]), chunk_bytes=chunk_bytes)
    assert result.lines == data_lines
    assert sum(result.skipped_rows.values()) == len(rows.split()) - len(data_lines)


@pytest.mark.parametrize(
    ("rows", "line"),
    [
        ("a,1 b,2 Total,3 c,7", 4),
        ("Total,3 a,1 b,2", 2),
        ("a,4 Total,5 a,1 b,2 Total,3 a,2 b,5 Total,7", 3),
    ],
)
def test_unconfirmed_total_is_a_bad_row(read_content, rows, line):
    assert read_content("\n".join(["Page,Views", *rows.split()])).malformed_lines == [line]


def test_name_below_a_total_stays(read_content):
    result = read_content("Name,City,Points\nAda,Rome,1\nBo,Bern,2\nTotal,,3\nMax,Bonn,7\n")
    assert (result.lines, result.malformed_lines) == ([2, 3, 5], [4])


def test_average_above_the_total_is_skipped(read_content):
    assert read_content(PAGES + "Average,25,7.5\nTotal,50,15\n").rows == PAGE_ROWS


def test_totals_row_above_a_footnote_is_skipped(read_content):
    result = read_content(PAGES + "Total,50,15\nSource: shop,,\n")
    assert (result.lines, result.skipped_rows) == ([2, 3, 5], {"totals row": 1})


def test_spreadsheet_subtotals_are_skipped(read_content):
    rows = ["East,a,1", ",b,2", "East Total,,3", "West,a,4", "West Total,,4", "Grand Total,,7"]
    result = read_content("\n".join(["Region,Page,Views", *rows]))
    assert (result.lines, result.skipped_rows) == ([2, 3, 5], {"totals row": 3})


def test_subtotal_in_an_earlier_batch_stops_the_file(read_content):
    content = "Page,Views\n" + "a,1\n" * 50 + "Subtotal,50\n" + "b,1\n" * 300_000 + "Total,300050\n"
    with pytest.raises(BadFileError, match="line 52 is labelled as a total"):
        read_content(content, chunk_bytes=1 << 16)


def test_total_matching_only_some_sums_is_malformed_row(read_content):
    result = read_content(PAGES + "Total,50,99.00\n")
    assert (result.rows, result.malformed_lines, result.skipped_rows) == (PAGE_ROWS, [4], {})


@pytest.mark.parametrize("total", [1, 3])
def test_totals_row_may_include_hidden_rows(read_content, total):
    workbook = openpyxl.Workbook()
    for row in [["Page", "Views"], ["a", 1], ["b", 2], ["Total", total]]:
        workbook.active.append(row)
    workbook.active.row_dimensions[3].hidden = True
    workbook.save(content := io.BytesIO())
    result = read_content(content.getvalue(), hidden_rows="skip")
    assert result.rows == [["a", "1"]]
    assert result.skipped_rows == {"hidden row": 1, "totals row": 1}
    assert read_content(content.getvalue(), hidden_rows="include").rows == [["a", "1"], ["b", "2"]]


def test_totals_row_is_detected_per_zip_member(read_content):
    members = {
        "a.csv": "Page,Views,Revenue\nTotal,0,0\n",
        "b.csv": PAGES + "Total,50,15\n",
        "c.csv": "Views,Page,Revenue\n1,cart,2\n",
    }
    result = read_content(build_zip(members))
    assert result.rows == [*PAGE_ROWS, ["cart", "1", "2"]]
    assert result.skipped_rows == {"totals row": 2}


@pytest.mark.parametrize("chunk_bytes", [1, 1 << 20])
@pytest.mark.parametrize("bom", ["", "\ufeff"])
@pytest.mark.parametrize(
    ("header", "row"),
    [("Id,Name", "k,Ada"), ('"Id","Name"', "k,Ada"), ("Id,Name", "k,Ada,"), ('"Id"', "k")],
)
def test_repeated_header_is_skipped_and_counted(read_content, header, row, bom, chunk_bytes):
    empty_file, file = f"{bom}{header}\n", f"{bom}{header}\n{row}\n{row}\n"
    result = read_content(empty_file + file + file, chunk_bytes=chunk_bytes)
    assert result.rows == [row.rstrip(",").split(",")] * 4
    assert (result.lines, result.malformed_lines) == ([3, 4, 6, 7], [])
    assert result.skipped_rows == {"repeated header": 2}


def test_repeated_header_may_differ_in_case_and_spaces(read_content):
    result = read_content("Key,FirstName\nk,Ada\nKEY,First Name\nl,Bo\nkey,first_name\n")
    assert (result.lines, result.skipped_rows) == ([2, 4], {"repeated header": 2})
    assert read_content("Name\nAda\nname\n").rows == [["Ada"], ["name"]]


def test_row_with_one_column_name_is_kept(read_content):
    assert read_content("Id,Name\nk,Name\nId,Ada\n").rows == [["k", "Name"], ["Id", "Ada"]]


def test_header_repeated_in_another_order_is_rejected(read_content):
    with pytest.raises(BadFileError, match="repeated on line 3 with its columns in another order"):
        read_content("Id,Name\nk,Ada\nName,Id\nBo,l\n")

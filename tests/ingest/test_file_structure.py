import pytest

from standpipe.tabular import member_checks

REPORT_WITH_TOTALS = "Page,Visits\nhome,30\nsale,20\nTotal,50\n"


def test_totals_row_is_reported_by_preview_and_ingest(ingest_harness, cli):
    path = ingest_harness.write_file("pages.csv", REPORT_WITH_TOTALS)
    preview = cli("preview", path, "--json").json
    assert [row["visits"] for row in preview["rows"]] == [30, 20]
    assert preview["skipped_rows"] == {"totals row": 1}
    assert "Skipped 1 row: totals row." in cli("preview", path).stdout
    dry_run = cli(
        *(
            argument
            for argument in ingest_harness.build_arguments("--dry-run")
            if argument != "--json"
        )
    )
    assert "Skipped 1 row: totals row." in dry_run.stdout + dry_run.stderr
    (delivery,) = ingest_harness.ingest()["deliveries"]
    assert (delivery["read"], delivery["loaded"]) == (2, 2)
    assert delivery["skipped_rows"] == {"totals row": 1}


@pytest.mark.parametrize("line_ending", ["\n", "\r\n"])
def test_resend_of_file_loaded_with_its_totals_row_is_a_duplicate(
    ingest_harness, monkeypatch, line_ending
):
    ingest_harness.write_file("pages.csv", REPORT_WITH_TOTALS)
    with monkeypatch.context() as earlier_version:
        earlier_version.setattr(member_checks, "has_outer_label", lambda table: False)
        assert ingest_harness.ingest()["deliveries"][0]["loaded"] == 3
    ingest_harness.write_file("pages copy.csv", REPORT_WITH_TOTALS.replace("\n", line_ending))
    assert ingest_harness.ingest_for_outcomes() == ["duplicate"]


def test_table_columns_select_the_header(ingest_harness):
    ingest_harness.write_file("a.csv", "Page,Visits\nhome,1\n")
    ingest_harness.ingest()
    ingest_harness.write_file("b.csv", "Account,Shop EU\nCurrency,EUR\n\nPage,Visits\nsale,2\n")
    (delivery,) = ingest_harness.ingest()["deliveries"]
    assert (delivery["loaded"], delivery["new_columns"]) == (1, [])


def test_truncated_character_counts_against_max_rejected(ingest_harness):
    ingest_harness.write_file(
        "a.csv", "Date,Page,Visits\n2026-01-02,café,1\n2026-01-02,caf\udcc3,2\n"
    )
    problem = ingest_harness.ingest_for_problem()
    assert "line 3: the row has bytes that are not UTF-8" in problem
    assert "cp1252" not in problem
    (delivery,) = ingest_harness.ingest("--max-rejected", "1", exit_code=3)["deliveries"]
    assert (delivery["loaded"], delivery["rejected"]) == (1, 1)

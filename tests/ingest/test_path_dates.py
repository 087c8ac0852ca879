import pytest

from standpipe.ingest.path_dates import compare_paths, get_path_pattern


@pytest.mark.parametrize(
    ("earlier", "later"),
    [
        ("R_20251231.csv", "R_20260101.zip"),
        ("R 20260101 - 20260107.csv", "R 20260102 - 20260108.csv.gz"),
        ("R_2026-01-01_to_2026-01-07.csv", "R_2026-01-01_to_2026-01-08.csv"),
        ("R_20260101-090000.csv", "R_20260101-100000.csv"),
        ("R_2026-01-01T09.csv", "R_2026-01-01T10.csv"),
        ("R_2026-1-9.csv", "R_2026-1-10.csv"),
        ("2025/12/31/R.csv", "2026/01/01/R.csv"),
        ("2025/12/R.csv", "2026/01/R.csv"),
        ("year=2026/month=1/day=9/R.csv", "year=2026/month=1/day=10/R.csv"),
        ("R March 2026.csv", "R April 2026.csv"),
        ("R Jan 31, 2026.csv", "R Feb 1, 2026.csv"),
        ("R_04-01-2026.csv", "R_05-01-2026.csv"),
        ("R_31.01.2026.csv", "R_01.02.2026.csv"),
        ("R_31Jan2026.csv", "R_01Feb2026.csv"),
    ],
)
def test_paths_that_differ_in_dates_have_one_pattern_and_an_order(earlier, later):
    assert get_path_pattern(earlier) == get_path_pattern(later)
    assert (compare_paths(earlier, later), compare_paths(later, earlier)) == (-1, 1)


@pytest.mark.parametrize(
    ("first", "second"),
    [("R_01-02-2026.csv", "R_02-01-2026.csv"), ("20260101-20260107", "20260103-20260103")],
)
def test_ambiguous_and_nested_dates_have_no_order(first, second):
    assert get_path_pattern(first) == get_path_pattern(second)
    assert compare_paths(first, second) == 0


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("us/R.csv", "uk/R.csv"),
        ("US/R.csv", "us/R.csv"),
        ("store_1.csv", "store_2.csv"),
        ("2001/R.csv", "2002/R.csv"),
        ("store_200101.csv", "store_200102.csv"),
        ("store_20269998.csv", "store_20269999.csv"),
        ("R_20260101_1.csv", "R_20260101_2.csv"),
        ("R_20260101_1001.csv", "R_20260101_1002.csv"),
        ("mar/R.csv", "may/R.csv"),
    ],
)
def test_other_differences_give_other_patterns(first, second):
    assert get_path_pattern(first) != get_path_pattern(second)

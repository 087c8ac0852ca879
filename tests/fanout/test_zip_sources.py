from tests.tabular.helpers import build_zip


def test_fanout_sends_a_member_with_the_header_and_logs_a_skipped_one(account):
    members = {"1.csv": "Id,Name\n1,a\n", "manifest_2.txt": "Id,Name\n2,b\n", "README": "Notes"}
    account.send(build_zip(members))
    assert account.has_rows("Id,Name\n1,a\n2,b\n")
    assert "Skipped the zip member README: its name marks a readme" in account.last_result.stderr

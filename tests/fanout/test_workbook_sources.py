from tests.tabular.workbooks import PEOPLE, build_workbook


def test_filtered_workbook_sends_nothing_until_hidden_rows_is_set(account):
    content = build_workbook([*PEOPLE, ["Total", 4]], hidden=[3, 4], tables=["A1:B6"])
    assert "`hidden_rows`" in account.get_problem(content)
    assert account.count_sent_rows() == 0
    account.send(content, "--hidden-rows", "skip")
    assert account.has_rows("Id,Name\n1,Ada\n4,Di\n")
    account.send(content, "--hidden-rows", "include")
    assert account.has_rows("Id,Name\n1,Ada\n2,Bo\n3,Cy\n4,Di\n")

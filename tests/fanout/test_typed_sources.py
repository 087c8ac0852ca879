from datetime import date

import pytest

from standpipe.sandbox import Field
from tests.tabular.typed_files import build_avro, build_parquet

ROW = {"Id": 1, "Cost": 1.234, "Label": 1.5, "Joined": date(2026, 3, 4)}
AVRO_TYPES = ["long", "double", "double", {"type": "int", "logicalType": "date"}]


@pytest.mark.parametrize("options", [[], ["--decimal-mark", "comma", "--date-format", "%Y-%d-%m"]])
@pytest.mark.parametrize(
    "content",
    [
        build_parquet({name: [value] for name, value in ROW.items()}),
        build_avro(dict(zip(ROW, AVRO_TYPES, strict=True)), [ROW.values()]),
    ],
    ids=["Parquet", "Avro"],
)
def test_typed_values_do_not_depend_on_settings(account, content, options):
    fields = [
        Field("Id", length=10, primary_key=True),
        Field("Cost", "Decimal", length=10, scale=3),
        Field("Label", length=10),
        Field("Joined", "Date"),
    ]
    account.units["a"].add_data_extension("Typed", fields)
    account.send("Id,Cost,Label,Joined\n0,1.234,1.5,2026-03-04\n", to="a/Typed")
    account.send(content, *options, to="a/Typed")
    from_text, from_typed = account.get_rows(key="Typed")
    assert from_typed == ("1", *from_text[1:])

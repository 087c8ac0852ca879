"""A harness for mirror runs to the data extension Club."""

from standpipe.sandbox import Field
from tests.fanout.account_harness import PEOPLE_FIELDS

MIRROR_OPTIONS = ["--mode", "mirror", "--member-field", "member"]
MEMBER_FIELD = Field("Member", "Boolean")


def build_members_csv(keys, *lines):
    return "Id,Name,Phone\n" + "".join(
        f"{line}\n" for line in [*(f"{key},Ada," for key in keys), *lines]
    )


class MirrorHarness:
    def __init__(self, account):
        self.account = account
        self.recreate_extension([*PEOPLE_FIELDS, MEMBER_FIELD])

    def recreate_extension(self, fields):
        unit = self.account.units["a"]
        if "Club" in unit.data_extensions:
            unit.remove_data_extension("Club")
        self.extension = unit.add_data_extension("Club", fields)

    def send(self, content, *options, **expected):
        return self.account.send(content, *MIRROR_OPTIONS, *options, to="a/Club", **expected)

    def get_problem(self, content, *options):
        return self.send(content, *options, exit_code=1)["problem"]

    def get_keys(self, member="True"):
        return "".join(
            sorted(row["Id"] for row in self.extension.rows() if row["Member"] == member)
        )

"""Random edits, rejections, faults and kills over many runs."""

import threading
from contextlib import contextmanager, suppress
from itertools import count

import httpx
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from standpipe.sandbox import Faults, Field
from standpipe.storage.local import LocalStorage
from tests.fanout.account_harness import PEOPLE_FIELDS

CHANGES_ONLY = "--changes-only"
# Few keys and values, so that a source often returns to an earlier state.
TOO_LONG, BAD_PHONE = "long" * 9, "nope"
row_values = st.sampled_from(
    [("Ada", ""), ("Bo", ""), ("", "1234567"), ("Ada", BAD_PHONE), (TOO_LONG, ""), None, None]
)
run_steps = st.fixed_dictionaries(
    {
        "edits": st.dictionaries(st.sampled_from("abcde"), row_values, min_size=1, max_size=3),
        "route": st.sampled_from(["async", "sync", "import"]),
        "options": st.sampled_from([[CHANGES_ONLY], [CHANGES_ONLY], [], [CHANGES_ONLY, "--full"]]),
        "trouble": st.sampled_from(["kill", "kill", "faults", "errors", "queue", None]),
        "moment": st.integers(0, 30),
        "then": st.sampled_from(["revert", "rerun", None]),
    }
)
extension_keys = (f"History{index}" for index in count())


class SimulatedKill(BaseException):
    pass


@contextmanager
def kill_after(effect_count):
    """Simulate a kill after `effect_count` effects.

    As in a dead process, no later write, delete or call has any effect, not even a cleanup.
    """
    countdown, lock = count(effect_count, -1), threading.Lock()

    def make_killable(effect):
        def call(*arguments, **keywords):
            with lock:
                if (remaining_count := next(countdown)) < 0:
                    raise SimulatedKill
                result = effect(*arguments, **keywords)
            if not remaining_count:
                raise SimulatedKill
            return result

        return call

    with pytest.MonkeyPatch.context() as patch, suppress(SimulatedKill):
        for name in ("write", "upload_file", "delete", "delete_directory"):
            patch.setattr(LocalStorage, name, make_killable(getattr(LocalStorage, name)))
        patch.setattr(httpx.Client, "send", make_killable(httpx.Client.send))
        yield


def build_faults(fault_kind, seed):
    if fault_kind == "queue":
        return Faults(queue_seconds=600, import_seconds=600)
    if fault_kind == "errors":
        return Faults(request_error=True, import_errors_first=99, sync_busy_first=99)
    if fault_kind == "faults":
        chances = {"request_error_chance": 0.8, "reset_after_write_chance": 0.2}
        return Faults(seed=seed, deadlock_chance=0.2, import_skipped_rows=1, **chances)
    return Faults()


@pytest.mark.parametrize("is_mirror", [False, True], ids=["upsert", "mirror"])
@settings(max_examples=12, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(history=st.lists(run_steps, min_size=3, max_size=7))
def test_data_extension_matches_source_after_each_clean_run(account, is_mirror, history):
    import_directory, key = account.allow_imports(), next(extension_keys)
    extension = account.units["a"].add_data_extension(
        key, [*PEOPLE_FIELDS, Field("Member", "Boolean")]
    )
    mirror_options = [
        "--mode",
        "mirror",
        "--member-field",
        "Member",
        "--max-shrink",
        "1",
        "--allow-empty",
    ]
    common_options = ["--batch-rows", "2", *(mirror_options if is_mirror else [])]

    def build_arguments(source, *options):
        rows = "".join(f"{key},{name},{phone}\n" for key, (name, phone) in source.items())
        return account.build_arguments(
            f"Id,Name,Phone\n{rows}", *common_options, *options, to=f"a/{key}"
        )

    def run_without_faults(source, *options):
        account.sandbox.faults = Faults()
        (result,) = account.cli(*build_arguments(source, *options)).json["targets"]
        if "has no id" in (result["note"] or ""):  # as if that request's time had passed
            for path in account.list_state_files("journal/untracked"):
                path.unlink()
            (result,) = account.cli(*build_arguments(source, *options)).json["targets"]
        valid_rows = {
            row_key: values
            for row_key, values in source.items()
            if not {TOO_LONG, BAD_PHONE} & set(values)
        }
        stored_rows = {row["Id"]: row for row in extension.rows()}
        assert (result["problem"], result["unknown"], result["not_departed"]) == (None, 0, 0)
        assert result["delivered"] + result["unchanged"] == len(valid_rows)
        assert {
            row_key: (stored_rows[row_key]["Name"], stored_rows[row_key]["Phone"])
            for row_key in valid_rows
        } == valid_rows
        members = {row_key for row_key, row in stored_rows.items() if row["Member"] == "True"}
        assert not is_mirror or valid_rows.keys() <= members <= source.keys()
        assert list(import_directory.iterdir()) == []
        return result

    source = dict.fromkeys("abc", ("Ada", ""))
    run_without_faults(source, CHANGES_ONLY)
    for step in history:
        edited = {row_key: values for row_key, values in (source | step["edits"]).items() if values}
        fault_kind, route = step["trouble"], ["--route", step["route"]]
        if fault_kind:
            account.sandbox.faults = build_faults(fault_kind, step["moment"])
            with kill_after(4 + step["moment"] if fault_kind == "kill" else 10**6):
                account.cli(
                    *build_arguments(edited, *route, *step["options"], "--wait-minutes", "5e-4")
                )
        else:
            run_without_faults(edited, *route, *step["options"])
        source = source if step["then"] == "revert" else edited
        if step["then"]:
            run_without_faults(source, *route, CHANGES_ONLY)
    for _ in range(3):
        last_result = run_without_faults(source, CHANGES_ONLY)
    assert (last_result["delivered"], last_result["departed"]) == (0, 0)

"""Which failures alert immediately, and what `status` reports for a run that starts Jobs."""

import pytest
from prefect.states import Crashed, Failed

from standpipe.flows.fanout import fanout
from standpipe.flows.reporting import build_final_state
from standpipe.runtime.results import Outcome, Result
from tests.fanout.account_harness import build_people_csv
from tests.flows.deployment_harness import DeploymentHarness, JobCluster
from tests.flows.settings import save_unit_blocks
from tests.operations.operator_cli import OperatorCli

pytestmark = [pytest.mark.usefixtures("server"), pytest.mark.xdist_group("prefect")]


class RepeatedFailure(Outcome):
    @property
    def is_repeated_failure(self):
        return True


class StubResult(Result):
    items: list[Outcome]

    @property
    def outcomes(self):
        return self.items

    def format_headline(self):
        return "Done."


@pytest.fixture
def cluster(client):
    return JobCluster(client)


@pytest.fixture
def deployment(client, cluster, cloud, google, account):
    google.storage.bucket(cloud.bucket).blob("people.csv").upload_from_string(build_people_csv(200))
    spec = {"source": f"gs://{cloud.bucket}/people.csv", "to": ["a/People"], "state": cloud.state}
    spec["unit_blocks"] = save_unit_blocks(account)
    return DeploymentHarness(client, fanout, parameters={"spec": spec, "jobs": cluster.jobs})


def test_only_repeated_failures_end_as_overdue():
    result = StubResult(items=[RepeatedFailure(name="old", problem="Held."), Outcome(name="ok")])
    state = build_final_state([result], result)
    assert (result.status, state.is_failed(), state.name) == (1, True, "Overdue")
    assert state.message == "Done. old: Held."


def test_new_failure_ends_as_failed_and_leads_the_message():
    repeated = [RepeatedFailure(name=str(index), problem="Held.") for index in range(9)]
    result = StubResult(items=[*repeated, Outcome(name="new", problem="Unreadable.")])
    state = build_final_state([result], result)
    assert state.name == "Failed"
    assert state.message.startswith("Done. new: Unreadable.")


@pytest.mark.parametrize("name", ["Overdue", "Failed"])
def test_parent_ends_in_its_jobs_failed_state(deployment, cluster, client, name):
    parent = deployment.start_run()
    (child,) = cluster.wait_for_scheduled_jobs()
    client.set_flow_run_state(child.id, Failed(name=name, message="Held."), force=True)
    assert parent.result(60).name == name


def test_crashed_job_is_unresolved_until_a_job_succeeds(deployment, cluster, client, cli, cloud):
    operator = OperatorCli(cli, cloud.state)
    parent = deployment.start_run()
    (child,) = cluster.wait_for_scheduled_jobs()
    client.set_flow_run_state(child.id, Crashed(message="Out of memory."), force=True)
    assert parent.result(60).name == "Failed"
    assert operator.get_status(exit_code=1)["alerts"] == [
        "Its Job ended as Crashed. Out of memory."
    ]

    parent = deployment.start_run()
    cluster.wait_for_scheduled_jobs()
    operator.get_status(exit_code=1)
    cluster.run_scheduled_jobs()
    assert parent.result(60).is_completed()
    assert operator.get_status()["last_run"]["outcome"] == "succeeded"

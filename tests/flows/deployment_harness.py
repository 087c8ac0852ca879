"""Deployments whose runs a test executes in its own process, in place of a worker."""

import uuid
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context

from prefect.client.schemas.filters import DeploymentFilter
from prefect.flow_engine import run_flow

from standpipe.flows.job import job
from tests.fixtures import wait_until


class DeploymentHarness:
    def __init__(self, client, flow, **options):
        self.client, self.flow, self.name = client, flow, uuid.uuid4().hex
        self.id = client.create_deployment(client.create_flow(flow), self.name, **options)

    def list_runs(self):
        runs = self.client.read_flow_runs(
            deployment_filter=DeploymentFilter(id={"any_": [self.id]})
        )
        return sorted(runs, key=lambda run: run.created)

    def start_run(self, state=None, **parameters):
        """Create and execute a run, and return a future of its final state."""
        run = self.client.create_flow_run_from_deployment(
            self.id, parameters=parameters, state=state
        )
        return self.execute_run(run)

    def run_to_completion(self, **parameters):
        return self.start_run(**parameters).result(120)

    def execute_run(self, run):
        def call_flow():
            parameters = self.flow.validate_parameters(run.parameters)
            return run_flow(self.flow, flow_run=run, parameters=parameters, return_type="state")

        future = (pool := ThreadPoolExecutor(1)).submit(copy_context().run, call_flow)
        pool.shutdown(wait=False)
        return future


class JobCluster(DeploymentHarness):
    """The Jobs' deployment. Its runs stay scheduled until the test executes them."""

    def __init__(self, client):
        super().__init__(client, job)
        self.jobs = {"deployment": f"{job.name}/{self.name}", "above_mb": 0.001}

    def wait_for_scheduled_jobs(self, count=1):
        def get_scheduled_runs():
            runs = [run for run in self.list_runs() if run.state.is_scheduled()]
            return len(runs) == count and runs

        return wait_until(get_scheduled_runs, poll_seconds=0.2)

    def run_scheduled_jobs(self, count=1):
        return [
            future.result(120)
            for future in [self.execute_run(run) for run in self.wait_for_scheduled_jobs(count)]
        ]

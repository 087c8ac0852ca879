"""Deploy Standpipe to a cluster as docs/deployment.md describes, with emulated cloud services.

It needs kubectl with a KUBECONFIG, E2E_IMAGE, and E2E_HOST, this machine's address for pods.
"""

import json
import os
import secrets
import shutil
import sys
from contextlib import ExitStack, contextmanager
from functools import partial

import yaml
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.filters import DeploymentFilter, FlowRunFilter

from standpipe.sandbox import Sandbox
from tests.fanout.account_harness import PEOPLE_FIELDS
from tests.fixtures import CloudBackend, wait_until
from tests.servers import aws, google_cloud, pubsub, running, sftp
from tests.servers.running import HOST
from tests.servers.sftp_openssh import OpenSshBackend
from tests.servers.tools import REPOSITORY, run_command

NAMESPACE, BUCKET = "standpipe-e2e", "my-bucket"
ABOVE_MB = 0.05
EXTENSION_KEYS = ["Audience", *(f"List {index}" for index in range(9))]


class ClusterHarness:
    def __init__(self, directory, stack):
        self.directory = directory
        self.google = stack.enter_context(google_cloud.run_server(directory))
        self.aws = stack.enter_context(aws.run_server(directory))
        self.topic = stack.enter_context(pubsub.run_server(directory))()
        self.sandbox = stack.enter_context(Sandbox(host=HOST))
        self.sftp = stack.enter_context(
            sftp.run_server(directory, partial(OpenSshBackend().run_server, allow_keys=True))
        )
        self.bucket = self.google.storage.create_bucket(BUCKET)
        self.aws.s3.create_bucket(Bucket="my-lake")
        self.units = {name: self.sandbox.add_unit(name) for name in ("brand-a", "brand-b")}
        for unit in self.units.values():
            for key in EXTENSION_KEYS:
                unit.add_data_extension(key, PEOPLE_FIELDS)
        self.api_secrets = {
            "key": secrets.token_hex(12),
            "auth-string": f"admin:{secrets.token_hex(12)}",
        }
        self.env = os.environ | stack.enter_context(self._serve_prefect())
        self.prefect = stack.enter_context(
            SyncPrefectClient(
                self.env["PREFECT_API_URL"], auth_string=self.api_secrets["auth-string"]
            )
        )
        stack.callback(self._save_logs_and_delete_namespace)
        self._set_up()

    def run_kubectl(self, *arguments, **options):
        return run_command("kubectl", "--namespace", NAMESPACE, *arguments, **options)

    def list_resources(self, kind, *selector):
        return json.loads(self.run_kubectl("get", kind, *selector, "--output=json"))["items"]

    def run_module(self, module, *arguments, env=None):
        command = [sys.executable, "-m", module, *arguments]
        return run_command(*command, cwd=self.directory, env=self.env | (env or {}))

    def get_warehouse(self, dataset):
        return CloudBackend(self.google, BUCKET, dataset)

    def upload_blob(self, name, content):
        (blob := self.bucket.blob(name)).upload_from_string(content, timeout=600)
        return blob

    def get_rows(self, key, unit="brand-a"):
        rows = self.units[unit].data_extensions[key].rows()
        return sorted(f"{row['Id']},{row['Name']}" for row in rows)

    def list_request_sizes(self, key):
        return [submission.rows for submission in self.sandbox.submitted if submission.key == key]

    def list_runs(self, deployment, **filters):
        return self.prefect.read_flow_runs(
            deployment_filter=DeploymentFilter(name={"any_": [deployment]}),
            flow_run_filter=FlowRunFilter(**filters),
        )

    def wait_for_triggered_run(self, deployment, blob):
        url = f"gs://{BUCKET}/{blob.name}"
        runs = wait_for_cluster(
            lambda: [
                flow_run
                for flow_run in self.list_runs(deployment)
                if flow_run.parameters.get("file") == url
            ]
        )
        return runs[0]

    def list_child_runs(self, parent):
        return self.list_runs("kubernetes", parent_flow_run_id={"any_": [parent.id]})

    def list_pods(self, run):
        return self.list_resources("pods", f"--selector=prefect.io/flow-run-id={run.id}")

    def wait_for_final_state(self, run, state="Completed"):
        wait_for_cluster(lambda: self.prefect.read_flow_run(run.id).state.is_final())
        run = self.prefect.read_flow_run(run.id)
        assert run.state.name == state, run.state.message
        return run

    def update_schedule(self, name, **schedule):
        """Enable a deployment's shipped schedule with a shorter interval, or disable it."""
        deployment = self.prefect.read_deployment_by_name(name)
        self.prefect.update_deployment_schedule(
            deployment.id, deployment.schedules[0].id, **schedule
        )

    def read_pod_logs(self):
        names = [
            pod["metadata"]["name"] for pod in self.list_resources("pods") if _has_started(pod)
        ]
        return "\n".join(f"== {name}\n{self.run_kubectl('logs', name)}" for name in names)

    @contextmanager
    def _serve_prefect(self):
        port = running.find_free_port()
        client_env = {
            "PREFECT_API_URL": f"http://{HOST}:{port}/api",
            "PREFECT_API_AUTH_STRING": self.api_secrets["auth-string"],
        }
        server_env = {
            "PREFECT_HOME": str(self.directory / "prefect"),
            "PREFECT_SERVER_API_AUTH_STRING": self.api_secrets["auth-string"],
            "PREFECT_SERVER_UI_ENABLED": "false",
            "PREFECT_SERVER_SERVICES_SCHEDULER_LOOP_SECONDS": "5",
            "PREFECT_SERVER_SERVICES_SCHEDULER_MIN_SCHEDULED_TIME": "PT1M",
            "PREFECT_SERVER_SERVICES_CANCELLATION_CLEANUP_LOOP_SECONDS": "3",
        }
        command = [sys.executable, "-m", "prefect", "server", "start", f"--host={HOST}"]
        options = {"port": port, "log": self.directory / "prefect.log", "cwd": self.directory}
        env = os.environ | client_env | server_env
        with running.run_process("Prefect", [*command, f"--port={port}"], env=env, **options):
            yield client_env

    def _set_up(self):
        shutil.copytree(REPOSITORY / "k8s", self.directory / "k8s")
        self._write_overlay(self.directory / "k8s/example/kustomization.yaml")
        self._write_deployments(self.directory / "prefect.yaml")
        pool = ["prefect", "work-pool"]
        template = "--base-job-template=k8s/job-template.json"
        self.run_module(*pool, "create", "standpipe", "--type=process")
        self.run_module(*pool, "create", "standpipe-jobs", "--type=kubernetes", template)
        self.run_module(*pool, "set-concurrency-limit", "standpipe-jobs", "2")
        self.run_kubectl("apply", "--filename=-", input=self._render_namespace())
        literals = [f"--from-literal={name}={value}" for name, value in self.api_secrets.items()]
        self.run_kubectl("create", "secret", "generic", "prefect-api", *literals)
        self.run_kubectl("apply", "--kustomize", self.directory / "k8s/example")
        self.run_module("standpipe", "blocks", env=self._build_block_variables())
        self.run_module("prefect", "--no-prompt", "deploy", "--all")
        self.run_kubectl(
            "wait", "deployments", "--all", "--for=condition=Available", "--timeout=300s"
        )

    def _render_namespace(self):
        text = (REPOSITORY / "k8s/base/namespace.yaml").read_text()
        return text.replace("name: standpipe", f"name: {NAMESPACE}")

    def _write_overlay(self, path):
        overlay = yaml.safe_load(path.read_text())
        name, _, tag = os.environ["E2E_IMAGE"].rpartition(":")
        overlay["namespace"] = NAMESPACE
        overlay["images"][0] |= {"newName": name, "newTag": tag}
        literals = overlay["configMapGenerator"][0]["literals"]
        env = dict(literal.split("=", 1) for literal in literals)
        env |= {
            key: value for key, value in self.env.items() if key.endswith(_POD_VARIABLE_SUFFIXES)
        }
        env["STANDPIPE_SUBSCRIPTION"] = self.topic.subscription
        literals[:] = map("=".join, env.items())
        # Everything shares one small node with the test servers.
        container = "/spec/template/spec/containers/0"
        resource_patch = [
            {"op": "replace", "path": f"{container}/args", "value": ["--limit=4"]},
            {"op": "replace", "path": f"{container}/resources/requests/cpu", "value": "100m"},
        ]
        target = {"kind": "Deployment", "name": "worker"}
        overlay["patches"] = [{"target": target, "patch": json.dumps(resource_patch)}]
        path.write_text(yaml.safe_dump(overlay))

    def _write_deployments(self, path):
        text = (REPOSITORY / "prefect.yaml").read_text().replace("my-project", self.google.project)
        text = text.replace("my-lake/ga_sessions", "my-lake/lake")
        text = text.replace("glue: analytics.ga_sessions", "glue: analytics.t")
        config = yaml.safe_load(text.replace("sftp://sftp.example.com/reports", self.sftp.url))
        for deployment in config["deployments"]:
            if parameters := deployment.get("parameters"):
                parameters["spec"]["gcp_block"] = "google"
                parameters["jobs"] = {"variables": {"cpu": "200m"}}
            if deployment["name"] in {"inbox", "ga-daily"}:
                parameters["jobs"]["above_mb"] = ABOVE_MB
            if deployment["name"] == "inbox":
                parameters["spec"] |= {"batch_rows": 500, "uploads": 1}
        path.write_text(json.dumps(config))

    def _build_block_variables(self):
        login = {
            attribute: getattr(self.sftp, attribute)
            for attribute in ("host", "host_key", "username", "private_key")
        }
        blocks = {
            "SFTP__ADOBE": login,
            "GCP__GOOGLE": {"service_account_info": json.dumps(self.google.service_account_info)},
        }
        for name, unit in self.units.items():
            blocks[f"UNIT__{name.replace('-', '_')}"] = unit.credentials | {"allow_http": True}
        return {
            f"STANDPIPE_{block}__{field}".upper(): str(value)
            for block, fields in blocks.items()
            for field, value in fields.items()
        }

    def _save_logs_and_delete_namespace(self):
        try:
            (self.directory / "pods.log").write_text(self.read_pod_logs())
        finally:
            self.run_kubectl("delete", "namespace", NAMESPACE, "--ignore-not-found", "--wait=false")


_POD_VARIABLE_SUFFIXES = (
    "_EMULATOR_HOST",
    "AWS_EC2_METADATA_DISABLED",
    "AWS_ENDPOINT_URL",
    "NO_GCE_CHECK",
    "OTEL_BUCKET_METADATA",
    "PREFECT_API_URL",
    "_ORCHESTRATION_TELEMETRY",
    "_RESOURCE_METRICS",
)


def wait_for_cluster(condition):
    return wait_until(condition, timeout_seconds=420, poll_seconds=0.5)


def _has_started(pod):
    return pod["status"]["phase"] != "Pending"


@contextmanager
def serve_cluster(directory):
    with ExitStack() as stack:
        yield ClusterHarness(directory, stack)

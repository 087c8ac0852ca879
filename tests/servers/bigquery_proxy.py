"""A proxy for local-bigquery that adds small pages, dry-run costs, expiry and injected faults."""

import json
import re
import threading
import time
from urllib.parse import urlencode
from uuid import uuid4

from tests.servers.bigquery_expiry import PartitionExpiry, apply_default_expiry
from tests.servers.bigquery_guard import BigQueryGuard
from tests.servers.proxy import (
    JSON_HEADERS,
    EmulatorProxy,
    ProxyHandler,
    RefusedError,
    parse_upload_id,
)

PAGE_SIZE = 3
DRY_RUN_BYTES = 10 << 20
JOB_ERROR = {"reason": "jobBackendError", "message": "The job met an error on the server."}

PROJECT_PATH = r"/bigquery/v2/projects/([^/]+)"
START_JOB_PATH = re.compile(rf"{PROJECT_PATH}/(jobs|queries)")
UPLOAD_PATH = re.compile(rf"/upload{PROJECT_PATH}/jobs")
JOB_PATH = re.compile(rf"{PROJECT_PATH}/(jobs|queries)/([^/]+)(/cancel)?")
TABLES_PATH = re.compile(rf"{PROJECT_PATH}/datasets/[^/]+/tables")
TABLE_PATH = re.compile(rf"{PROJECT_PATH}/datasets/([^/]+)/tables/([^/]+)")


class BigQueryProxy(EmulatorProxy):
    def __init__(self, emulator_port):
        super().__init__(BigQueryProxyHandler, emulator_port)
        self.guard = BigQueryGuard()
        self.lock = threading.Lock()
        self.jobs_by_upload_id = {}
        self.used_job_ids = set()
        self.failed_jobs = {}
        self.lost_reply_hooks = {}
        self.partition_expiry = PartitionExpiry()


class BigQueryProxyHandler(ProxyHandler):
    def route(self, path):
        if self.command == "POST" and (match := START_JOB_PATH.fullmatch(path)):
            return self.insert_job(match[1]) if match[2] == "jobs" else self.run_query(match[1])
        if match := UPLOAD_PATH.fullmatch(path):
            return self.handle_upload(match[1])
        if match := JOB_PATH.fullmatch(path):
            return self.handle_job_request(
                match[3], is_results_request=match[2] == "queries", is_cancel_request=bool(match[4])
            )
        if self.command == "GET" and TABLES_PATH.fullmatch(path):
            size = min(PAGE_SIZE, int(self.query.get("maxResults", PAGE_SIZE)))
            self.path = f"{path}?{urlencode(self.query | {'maxResults': size})}"
        if self.command == "GET" and (match := TABLE_PATH.fullmatch(path)):
            return self.get_table(f"{match[2]}.{match[3]}")
        if self.command == "POST" and TABLES_PATH.fullmatch(path):
            return self.create_table(path.removesuffix("/tables"))
        if self.command == "PATCH" and TABLE_PATH.fullmatch(path):
            if self.server.guard.refuse_table_updates:
                raise RefusedError(400, "The guard refuses table updates.", "invalid")
            return self.store_table()
        return self.forward_request()

    def create_table(self, dataset_path):
        status, _, dataset = self.call_emulator("GET", dataset_path)
        if status == 200:
            table = apply_default_expiry(json.loads(self.body), json.loads(dataset))
            self.body = json.dumps(table).encode()
        return self.store_table()

    def store_table(self):
        status, headers, body = self.forward_request()
        if status == 200:
            self.server.partition_expiry.track_table(json.loads(body))
        return status, headers, body

    def delete_expired_partitions(self, project, query):
        for statement in self.server.partition_expiry.build_deletes(query):
            body = json.dumps({"query": statement, "useLegacySql": False})
            self.call_emulator(
                "POST", f"/bigquery/v2/projects/{project}/queries", body, JSON_HEADERS
            )

    def get_table(self, name):
        status, headers, body = self.forward_request()
        if status != 200 or name not in self.server.guard.streaming:
            return status, headers, body
        buffer = {"estimatedRows": "1", "estimatedBytes": "8", "oldestEntryTime": format_now_ms()}
        return build_json_response(json.loads(body) | {"streamingBuffer": buffer})

    def insert_job(self, project):
        job = json.loads(self.body)
        job.setdefault("jobReference", {}).setdefault("jobId", str(uuid4()))
        self.body = json.dumps(job).encode()
        return self.start_job(project, job["jobReference"]["jobId"], job["configuration"])

    def run_query(self, project):
        query = json.loads(self.body)
        # The emulator makes this the job's id.
        job_id = query.setdefault("requestId", str(uuid4()))
        self.body = json.dumps(query).encode()
        job_settings = {key: query.pop(key) for key in ("dryRun", "labels") if key in query}
        return self.start_job(
            project, job_id, job_settings | {"query": query}, is_results_request=True
        )

    def handle_upload(self, project):
        if session_id := self.query.get("upload_id"):
            if not self.is_last_chunk():
                return self.forward_request()
            job = self.server.jobs_by_upload_id[session_id]
        elif self.query["uploadType"] == "resumable":
            status, headers, body = self.forward_request()
            self.server.jobs_by_upload_id[parse_upload_id(headers)] = json.loads(self.body)
            return status, headers, body
        else:
            job = self.parse_metadata()
        return self.start_job(project, job["jobReference"]["jobId"], job["configuration"])

    def start_job(self, project, job_id, configuration, is_results_request=False):
        server, guard = self.server, self.server.guard
        recorded_job = configuration | {"jobId": job_id}
        if configuration.get("dryRun"):
            guard.jobs.append(recorded_job)
            return self.handle_dry_run()
        if re.match(
            r"EXPORT DATA .*\*`", configuration.get("query", {}).get("query", ""), re.DOTALL
        ):
            message = "EXPORT DATA statement cannot reference meta tables in the queries."
            raise RefusedError(400, message, "invalidQuery")
        with server.lock:
            is_duplicate = job_id in server.used_job_ids
            server.used_job_ids.add(job_id)
        if is_duplicate:
            self.refuse_if_lost(job_id)
            raise RefusedError(409, f"Already Exists: Job {project}:{job_id}", "duplicate")
        guard.jobs.append(recorded_job)
        if self.call_hook(lose_reply := guard.lose_reply, recorded_job):
            server.lost_reply_hooks[job_id] = lose_reply
        if self.call_hook(guard.fail_job, recorded_job):
            server.failed_jobs[job_id] = build_failed_job(project, job_id, configuration)
            return self.handle_job_request(job_id, is_results_request=is_results_request)
        self.delete_expired_partitions(project, configuration.get("query", {}).get("query", ""))
        response = self.forward_request()
        if response[0] != 200 and not self.get_job_state(project, job_id):
            server.used_job_ids.discard(job_id)
            server.lost_reply_hooks.pop(job_id, None)
        elif guard.after_job or job_id in server.lost_reply_hooks:
            while self.get_job_state(project, job_id) in ("PENDING", "RUNNING"):
                time.sleep(0.05)
            self.call_hook(guard.after_job, recorded_job)
        self.refuse_if_lost(job_id)
        return response

    def handle_dry_run(self):
        status, headers, body = self.forward_request()
        if status != 200:
            return status, headers, body
        job = json.loads(body)
        statistics = job.get("statistics", job)  # jobs.query has them at the top
        for part in (statistics, statistics.get("query", {})):
            part["totalBytesProcessed"] = str(DRY_RUN_BYTES)
        return build_json_response(job)

    def handle_job_request(self, job_id, is_results_request=False, is_cancel_request=False):
        self.refuse_if_lost(job_id)
        if not (job := self.server.failed_jobs.get(job_id)):
            return self.forward_request()
        if is_results_request:
            raise RefusedError(400, **JOB_ERROR)
        return build_json_response({"job": job} if is_cancel_request else job)

    def refuse_if_lost(self, job_id):
        if (
            hook := self.server.lost_reply_hooks.get(job_id)
        ) and hook is self.server.guard.lose_reply:
            raise RefusedError(400, f"The reply about {job_id} was lost.", "invalid")

    def get_job_state(self, project, job_id):
        status, _, body = self.call_emulator(
            "GET", f"/bigquery/v2/projects/{project}/jobs/{job_id}"
        )
        return json.loads(body)["status"]["state"] if status == 200 else None

    def call_hook(self, hook, configuration):
        try:
            return hook and hook(configuration)
        except BaseException as error:  # pytest.fail raises no Exception
            self.server.guard.hook_errors.append(error)
            raise RefusedError(501, f"A hook of the guard raised {error!r}") from error


def build_failed_job(project, job_id, configuration):
    return {
        "id": f"{project}:US.{job_id}",
        "jobReference": {"projectId": project, "jobId": job_id, "location": "US"},
        "configuration": configuration,
        "status": {"state": "DONE", "errorResult": JOB_ERROR, "errors": [JOB_ERROR]},
        "statistics": dict.fromkeys(("creationTime", "startTime", "endTime"), format_now_ms()),
    }


def build_json_response(resource):
    return 200, JSON_HEADERS, json.dumps(resource).encode()


def format_now_ms():
    return str(time.time_ns() // 1_000_000)

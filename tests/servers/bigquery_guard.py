"""The recorded BigQuery jobs, and the faults that a test can inject."""


class BigQueryGuard:
    """Hooks that each receive a job's REST API configuration, with its id under "jobId".

    jobs: every configuration since the reset. Dry runs are recorded too, but reach no hook.
    streaming: the tables, as "dataset.table", that report a streaming buffer.
    after_job: called after the job has run and before the client's response. It may start jobs.
    lose_reply: the job runs, but requests about it fail until this is set to another value.
    fail_job: the job does not run, and ends with jobBackendError. Google's client retries such a
        query under a new id for 40 minutes, so let a later attempt succeed.
    refuse_table_updates: whether `tables.patch` fails, as if its caller had been killed first.
    """

    def __init__(self):
        self.reset()

    def reset(self):
        self.jobs = []
        self.streaming = set()
        self.after_job = self.lose_reply = self.fail_job = None
        self.refuse_table_updates = False
        self.hook_errors = []

"""Isolates the tests from real accounts. Clients read these variables when they are imported."""

import atexit
import os
import shutil
import signal
import tempfile

pytest_plugins = [
    "tests.servers.fixtures",
    "tests.engines.fixtures",
    "tests.fixtures",
    "tests.stored_formats.fixtures",
]

# A shell starts a background job with SIGINT ignored, which tests and subprocesses would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)

home_directory = tempfile.mkdtemp(prefix="standpipe-tests-")
atexit.register(shutil.rmtree, home_directory, ignore_errors=True)

for name in list(os.environ):
    if name.startswith(
        ("AWS_", "CLOUDSDK_", "GCLOUD_", "GOOGLE_", "KUBERNETES_", "PREFECT_", "STANDPIPE_")
    ):
        del os.environ[name]

existing_no_proxy = os.getenv("no_proxy") or os.getenv("NO_PROXY") or "localhost"
no_proxy = f"{os.getenv('E2E_HOST', '127.0.0.1')},{existing_no_proxy}"

os.environ.update(
    AWS_ACCESS_KEY_ID="testing",
    AWS_SECRET_ACCESS_KEY="testing-secret",
    AWS_DEFAULT_REGION="us-east-1",
    AWS_EC2_METADATA_DISABLED="true",
    AWS_CONFIG_FILE=os.devnull,
    AWS_SHARED_CREDENTIALS_FILE=os.devnull,
    BOTO_CONFIG=os.devnull,
    CLOUDSDK_CONFIG=f"{home_directory}/gcloud",
    NO_GCE_CHECK="true",
    PREFECT_HOME=home_directory,
    # Empty, not absent: Prefect would otherwise take them from a .env or prefect.toml file.
    PREFECT_API_URL="",
    PREFECT_API_KEY="",
    PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY="false",
    PREFECT_SERVER_ANALYTICS_ENABLED="false",
    PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT="false",
    PREFECT_TELEMETRY_ENABLE_RESOURCE_METRICS="false",
    DO_NOT_TRACK="1",
    XDG_STATE_HOME=f"{home_directory}/state",
    # Subprocesses do not inherit pytest's `filterwarnings`.
    PYTHONWARNINGS=r"error:::/standpipe(\.|$)/",
    NO_PROXY=no_proxy,
    no_proxy=no_proxy,
)

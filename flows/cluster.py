"""Checks that a cluster has the namespace, service accounts and permissions that Jobs need."""

from collections.abc import Iterator
from typing import Any, Final

from kubernetes import client, config
from urllib3.exceptions import HTTPError

from standpipe.runtime.preflight import CheckOutcome

REQUIRED_PERMISSIONS: Final = {
    ("batch", "jobs"): ["create", "get", "list", "watch", "delete"],
    ("", "pods"): ["list", "watch"],
    ("", "pods/log"): ["get"],
}
_WORKER_ACCOUNT, _PIPELINES_ACCOUNT = "job-worker", "pipelines"
_APPLY_ADVICE = "Apply your overlay with `kubectl apply --kustomize`."
_TIMEOUT_SECONDS = 15


def check_cluster(namespace: str) -> list[CheckOutcome]:
    """Return the findings for `namespace`, as the kubeconfig's user and without changes."""
    try:
        with config.new_client_from_config() as api:
            return list(_check_namespace(api, namespace))
    except config.ConfigException:
        problem, fix = "Found no kubeconfig.", "Set KUBECONFIG, or authenticate to the cluster."
    except HTTPError as error:
        problem = f"The API server does not respond: {error}"
        fix = "Check the kubeconfig's current context."
    except client.ApiException as error:
        problem = f"The API server returned {error.reason}."
        fix = f"Authenticate as an admin of {namespace}."
    return [CheckOutcome(name="cluster", problem=problem, fix=fix)]


def _check_namespace(api: client.ApiClient, namespace: str) -> Iterator[CheckOutcome]:
    core = client.CoreV1Api(api)
    exists = _resource_exists(core.read_namespace, namespace)
    yield CheckOutcome.create(
        f"namespace {namespace}", None if exists else "The namespace is missing.", _APPLY_ADVICE
    )
    if not exists:
        return
    for name in (_WORKER_ACCOUNT, _PIPELINES_ACCOUNT):
        exists = _resource_exists(core.read_namespaced_service_account, name, namespace)
        yield CheckOutcome.create(
            f"service account {name}",
            None if exists else "The service account is missing.",
            _APPLY_ADVICE,
        )
    for (group, resource), verbs in REQUIRED_PERMISSIONS.items():
        denied_verbs = [
            verb for verb in verbs if not _is_worker_allowed(api, namespace, verb, group, resource)
        ]
        problem = (
            f"The account may not {', '.join(denied_verbs)} {resource}." if denied_verbs else None
        )
        yield CheckOutcome.create(
            f"{_WORKER_ACCOUNT}'s permissions on {resource}", problem, _APPLY_ADVICE
        )


def _resource_exists(read: Any, *names: str) -> bool:
    try:
        read(*names, _request_timeout=_TIMEOUT_SECONDS)
    except client.ApiException as error:
        if error.status == 404:
            return False
        raise
    return True


def _is_worker_allowed(
    api: client.ApiClient, namespace: str, verb: str, group: str, resource: str
) -> bool:
    resource, _, subresource = resource.partition("/")
    attributes = client.V1ResourceAttributes(
        namespace=namespace, verb=verb, group=group, resource=resource, subresource=subresource
    )
    review_spec = client.V1SubjectAccessReviewSpec(
        user=f"system:serviceaccount:{namespace}:{_WORKER_ACCOUNT}",
        groups=["system:serviceaccounts", f"system:serviceaccounts:{namespace}"],
        resource_attributes=attributes,
    )
    review = client.AuthorizationV1Api(api).create_namespaced_local_subject_access_review(
        namespace,
        client.V1LocalSubjectAccessReview(spec=review_spec),
        _request_timeout=_TIMEOUT_SECONDS,
    )
    return bool(review.status and review.status.allowed)

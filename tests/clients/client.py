"""Makes calls with the official Python client, for tests/it/sites/clients.rs.

Standard input has the kubeconfigs, the HTTP calls, and the namespace for the typed calls, if any. Standard output has,
for each kubeconfig, the text of each call's answer.
"""

import json
import sys

from kubernetes import client, config, stream, watch
from urllib3.exceptions import HTTPError


def send(api, call):
    """One HTTP call over the client's own connections. Each character of the result stands for a byte."""
    try:
        answer = api.rest_client.pool_manager.urlopen(
            call["method"],
            api.configuration.host + call["path"],
            headers={name: value.encode() for name, value in call["headers"]},
            body=call["body"].encode() or None,
            retries=False,
        )
    except HTTPError as error:
        return str(error)
    headers = "".join(f"{name}: {value}\r\n" for name, value in answer.headers.iteritems())
    return f"HTTP/1.1 {answer.status}\r\n{headers}\r\n{answer.data.decode('latin-1')}"


def refusal(call):
    try:
        return call()
    except client.ApiException as error:
        return error.status, json.loads(error.body)["message"]


def typed(api, namespace):
    core, rbac = client.CoreV1Api(api), client.RbacAuthorizationV1Api(api)
    events = watch.Watch().stream(
        core.list_namespaced_config_map, namespace, field_selector="metadata.name=data", resource_version="0"
    )
    event = next(events)
    events.close()
    return {
        "list": [pod.metadata.name for pod in core.list_namespaced_pod(namespace, label_selector="app in (web)").items],
        "read": rbac.read_namespaced_role("system:a b\\é", namespace).metadata.name,
        "absent": refusal(lambda: core.read_namespaced_config_map("a/b", namespace)),
        "patch": core.patch_namespaced_config_map("data", namespace, {"data": {"a": "2"}}, dry_run="All").data,
        "watch": (event["type"], event["object"].data),
        "log": core.read_namespaced_pod_log("web", namespace),
        "proxy": core.connect_get_namespaced_service_proxy_with_path("web:http", namespace, "dir/index.html"),
        "exec": stream.stream(
            core.connect_get_namespaced_pod_exec, "web", namespace, command=["echo", "a b&é"], stdout=True
        ),
    }


def main():
    job = json.load(sys.stdin)
    results = []
    for kubeconfig in job["kubeconfigs"]:
        api = config.new_client_from_config(kubeconfig)
        answers = [send(api, call) for call in job["calls"]]
        results.append({"answers": answers, "typed": job["namespace"] and typed(api, job["namespace"])})
    json.dump(results, sys.stdout)


main()

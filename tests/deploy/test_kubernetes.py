"""The manifests against Kubernetes' schemas, and their containers as plain processes."""

import re
from urllib.parse import urlsplit

import kubernetes_validate
import pytest
import urllib3
import yaml
from prometheus_client.parser import text_string_to_metric_families

from support.command import LAKE
from support.deployment import (
    DEPLOY,
    get,
    image_command,
    image_environment,
    localized,
    manifests,
    service,
    wait_for_the_example_lake,
)
from support.endpoint import free_port

TOKENS = {"write": "write-token", "read": "read-token"}
FILES = manifests("kustomization.yaml")[0]["resources"]


@pytest.mark.parametrize("file", FILES)
def test_manifests_are_valid(file):
    """No field is unknown, and the selectors, ports and volumes refer to what is there."""
    by_kind = {each["kind"]: each for each in manifests(file)}
    for each in by_kind.values():
        kubernetes_validate.validate(each, "1.35", strict=True)
    spec, front = by_kind["StatefulSet"]["spec"], by_kind["Service"]
    pod = spec["template"]
    [container] = pod["spec"]["containers"]
    assert spec["serviceName"] == front["metadata"]["name"]
    assert spec["selector"]["matchLabels"] == front["spec"]["selector"] == pod["metadata"]["labels"]
    assert [p["targetPort"] for p in front["spec"]["ports"]] == [container["ports"][0]["name"]]
    volumes = pod["spec"]["volumes"] + [each["metadata"] for each in spec["volumeClaimTemplates"]]
    assert {v["name"] for v in volumes} == {m["name"] for m in container["volumeMounts"]}


def container_of(file):
    [container] = manifests(file)[-1]["spec"]["template"]["spec"]["containers"]
    return container


def pod(file, folder, port, places):
    container = container_of(file)
    mounts = {m["name"]: m["mountPath"] for m in container["volumeMounts"]}
    (folder / "tokens").mkdir(parents=True)
    for name, token in TOKENS.items():
        (folder / "tokens" / name).write_text(token)
    places = places | {
        str(container["ports"][0]["containerPort"]): port,
        mounts["tokens"]: folder / "tokens",
        mounts["state"]: folder,
        **{f"$({variable['name']})": 0 for variable in container.get("env", ())},
    }
    arguments, env = localized([container["args"], image_environment()], places)
    return service(image_command(arguments), folder, port, env)


def test_the_pods_carry_a_lake_to_marquez_and_export_what_the_alerts_read(s3, marquez, tmp_path):
    """From S3 through the sidecar and the collector. Probes need no token."""
    for table in ("customers", "orders"):
        s3.upload(LAKE / table, f"warehouse/{table}")
    ports = {"collector.yaml": free_port(), "sidecar.yaml": free_port()}
    places = {
        "s3://lake": s3.url,
        "marquez:5000": urlsplit(marquez.url).netloc,
        "rowline-collector:5050": f"127.0.0.1:{ports['collector.yaml']}",
    }
    collector, sidecar = (pod(file, tmp_path / file, ports[file], places) for file in ports)
    with collector, sidecar:
        wait_for_the_example_lake(marquez, s3.url, "warehouse")
        for file, port in ports.items():
            for kind in ("startup", "liveness", "readiness"):
                assert (
                    get(port, container_of(file)[f"{kind}Probe"]["httpGet"]["path"]).status == 200
                )
        port = ports["sidecar.yaml"]
        # A count of refusals exists from the first one on.
        url, token = f"http://127.0.0.1:{port}/api/v1/lineage", f"Bearer {TOKENS['write']}"
        assert urllib3.request("POST", url, json={}, headers={"Authorization": token}).status == 400
        families = text_string_to_metric_families(
            get(port, "/metrics", TOKENS["read"]).data.decode()
        )
    labels = {sample.name: set(sample.labels) for family in families for sample in family.samples}
    for rule in yaml.safe_load((DEPLOY / "prometheus/alerts.yml").read_text())["groups"][0][
        "rules"
    ]:
        used = re.findall(
            r"\$labels\.(\w+)|(\w+)=\"", rule["annotations"]["summary"] + rule["expr"]
        )
        for metric in re.findall(r"rowline_\w+", rule["expr"]):
            assert set(map("".join, used)) - {"instance"} <= labels[metric], rule["alert"]

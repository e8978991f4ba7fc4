"""The Compose file and the manifests, validated by their own tools and schemas, and against the server's settings."""

import json
import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest
import yaml

from oarlock.serving.settings import read_settings
from tests.support.data import REPOSITORY
from tests.support.other_programs import output, program
from tests.support.server import running_server

DEPLOY = REPOSITORY / "deploy"
RUNTIME = yaml.safe_load((DEPLOY / "kserve/runtime.yaml").read_text())["spec"]

# KServe's package ships its schema as classes that are generated from it. They reject a missing or null field.
KSERVE_VALIDATION_SCRIPT = """
import re, sys, yaml, kserve.models, kubernetes.client

def construct(value, kind):
    if inner := re.fullmatch(r"(?i:list)\\[(.*)\\]", kind):
        return [construct(item, inner[1]) for item in value]
    if inner := re.fullmatch(r"(?i:dict)[(\\[]str, (.*)[)\\]]", kind):
        return {key: construct(item, inner[1]) for key, item in value.items()}
    if kind in ("str", "int", "bool", "object"):
        assert kind in ("object", type(value).__name__), (value, kind)
        return value
    model = getattr(kserve.models, kind, None) or getattr(kubernetes.client, kind)
    fields = {json_name: name for name, json_name in model.attribute_map.items()}
    return model(**{fields[key]: construct(item, model.openapi_types[fields[key]]) for key, item in value.items()})

for file in sys.argv[1:]:
    document = yaml.safe_load(open(file))
    print(type(construct(document, document["apiVersion"].split("/")[1].capitalize() + document["kind"])).__name__)
"""


def read_container_settings(container):
    return read_settings({"paths": [DEPLOY]}, {variable["name"]: variable["value"] for variable in container["env"]})


def test_image_tag_matches_project_version():
    version = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]["version"]
    text = "".join(file.read_text() for file in DEPLOY.rglob("*.yaml"))
    assert set(re.findall(r"(?:image: oarlock:|newTag: )([\w.]+)", text)) == {version}


def test_compose_file_is_valid():
    command = [program("docker-compose", "deployment"), "-f", DEPLOY / "compose.yaml", "config", "--format", "json"]
    services = json.loads(output(*command, env=os.environ | {"MODELS": ""}))["services"].values()
    assert {port["host_ip"] for service in services for port in service["ports"]} == {"127.0.0.1"}
    mounted = [
        Path(volume["source"]) for service in services for volume in service["volumes"] if volume["type"] == "bind"
    ]
    assert [path.is_dir() for path in mounted] == [True] * 4


@pytest.mark.parametrize("overlay", ["base", "with-models"])
def test_kustomize_output_is_valid(overlay, tmp_path):
    manifests = output(program("kustomize", "deployment"), "build", DEPLOY / "kubernetes" / overlay)
    (tmp_path / "manifests.yaml").write_text(manifests)
    assert (
        output(program("kubernetes-validate", "schemas"), "--strict", tmp_path / "manifests.yaml").count(" passed ")
        == 5
    )

    [pod] = [item["spec"]["template"]["spec"] for item in yaml.safe_load_all(manifests) if item["kind"] == "Deployment"]
    [container] = pod["containers"]
    settings, ports = (
        read_container_settings(container),
        {port["name"]: port["containerPort"] for port in container["ports"]},
    )
    assert ports == {"http": settings.http_port, "grpc": settings.grpc_port}
    sleep_seconds = int(container["lifecycle"]["preStop"]["exec"]["command"][1])
    assert pod["terminationGracePeriodSeconds"] > sleep_seconds + settings.shutdown_seconds
    assert ("/models" in [mount["mountPath"] for mount in container["volumeMounts"]]) == (overlay == "with-models")


@pytest.mark.slow  # importing the package takes seconds
def test_kserve_manifests_match_schema():
    files = [DEPLOY / "kserve/runtime.yaml", DEPLOY / "kserve/example.yaml"]
    stdout = output(program("python", "kserve"), "-c", KSERVE_VALIDATION_SCRIPT, *files)
    assert stdout.split()[:2] == ["V1alpha1ServingRuntime", "V1beta1InferenceService"]


def test_server_runs_with_kserve_runtime_arguments():
    [container] = RUNTIME["containers"]
    probe = container["readinessProbe"]["httpGet"]
    assert (
        probe["port"]
        == int(RUNTIME["annotations"]["prometheus.kserve.io/port"])
        == read_container_settings(container).http_port
    )
    command, *arguments = container["args"]
    assert command == "serve"
    model_directory = str(REPOSITORY / "examples/models/digits")
    arguments = [
        argument.replace("/mnt/models", model_directory).replace("{{.Name}}", "renamed") for argument in arguments
    ]
    with running_server(*arguments) as server:
        assert server.http.get(probe["path"]).is_success
        assert server.client.run("renamed", {"image": np.zeros((1, 1, 8, 8), "float32")})["probabilities"].shape == (
            1,
            10,
        )

        check = ["-I", "-S", DEPLOY / "healthcheck.py"]
        port = {"OARLOCK_HTTP_PORT": server.http_address.partition(":")[2]}
        assert subprocess.run([sys.executable, *check], env=port).returncode == 0

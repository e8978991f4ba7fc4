"""The Dockerfile's targets, the GPU lock file and the Kubernetes GPU overlay. None of these tests needs a GPU."""

import re
import tomllib

import pytest
import yaml
from packaging.requirements import Requirement

from tests.support.data import REPOSITORY
from tests.support.other_programs import output, program

PROJECT = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]


def read_lock_file(name):
    return set((REPOSITORY / "requirements" / name).read_text().splitlines())


def get_pinned_version(lock_lines, package):
    return next((match[1] for line in lock_lines if (match := re.match(rf"{package}==(\S+)", line))), None)


def read_stages():
    """{stage name: its instructions}, in the Dockerfile's order and without comments."""
    text = re.sub(r"(?m)^#.*\n", "", (REPOSITORY / "Dockerfile").read_text())
    return {match[1]: match[0] for match in re.finditer(r"(?ms)^FROM \S+ AS (\S+).*?(?=^FROM |\Z)", text)}


def collect_instructions(stages, target):
    """The instructions of `target` and of every stage that it depends on."""
    dependencies = set(re.findall(r"(?:^FROM |--from=)(\S+)", stages[target])) & stages.keys()
    return "".join(collect_instructions(stages, name) for name in sorted(dependencies)) + stages[target]


@pytest.fixture(scope="module")
def overlay_yaml():
    return output(program("kustomize", "deployment"), "build", REPOSITORY / "deploy/kubernetes/gpu")


@pytest.fixture(scope="module")
def pod_spec(overlay_yaml):
    [deployment] = [resource for resource in yaml.safe_load_all(overlay_yaml) if resource["kind"] == "Deployment"]
    return deployment["spec"]["template"]["spec"]


def test_gpu_lock_file_extends_runtime_lock_file_with_gpu_extra():
    runtime_lines, gpu_lines = read_lock_file("runtime.txt"), read_lock_file("gpu.txt")
    assert runtime_lines < gpu_lines
    assert [line for line in gpu_lines if not re.match(r"[\w.-]+==", line)] == []
    for requirement in map(Requirement, PROJECT["optional-dependencies"]["gpu"]):
        assert get_pinned_version(gpu_lines, requirement.name) in requirement.specifier
        assert get_pinned_version(runtime_lines, requirement.name) is None


def test_default_target_has_no_gpu_dependencies():
    stages = read_stages()
    default_target = list(stages)[-1]
    assert not re.search("gpu|cuda|nvidia", collect_instructions(stages, default_target), re.IGNORECASE)


def test_gpu_target_selects_cuda_and_requires_driver_for_pinned_cuda_version():
    instructions = collect_instructions(read_stages(), "gpu")
    major, minor, *_ = get_pinned_version(read_lock_file("gpu.txt"), "cuda-toolkit").split(".")
    assert "-r gpu.txt" in instructions
    assert "OARLOCK_DEVICE=cuda" in instructions
    assert f'NVIDIA_REQUIRE_CUDA="cuda>={major}.{minor}"' in instructions


def test_overlay_matches_kubernetes_schemas_and_has_no_autoscaler(overlay_yaml, tmp_path):
    kinds = sorted(resource["kind"] for resource in yaml.safe_load_all(overlay_yaml))
    assert kinds == ["Deployment", "PodDisruptionBudget", "Service", "Service"]
    (tmp_path / "overlay.yaml").write_text(overlay_yaml)
    report = output(program("kubernetes-validate", "schemas"), "--strict", tmp_path / "overlay.yaml")
    assert report.count(" passed ") == len(kinds)


def test_overlay_requests_one_gpu_for_gpu_image(pod_spec):
    [container] = pod_spec["containers"]
    assert container["image"] == f"oarlock:{PROJECT['version']}-gpu"
    assert container["resources"]["limits"]["nvidia.com/gpu"] == "1"
    assert container["resources"]["requests"] == container["resources"]["limits"]
    assert pod_spec["tolerations"] == [{"key": "nvidia.com/gpu", "operator": "Exists", "effect": "NoSchedule"}]
    assert "/models" in [mount["mountPath"] for mount in container["volumeMounts"]]


def test_overlay_environment_selects_cuda_and_keeps_base_settings(pod_spec):
    [container] = pod_spec["containers"]
    environment = {variable["name"]: variable["value"] for variable in container["env"]}
    assert environment == {"OARLOCK_DEVICE": "cuda", "OARLOCK_MAX_CONNECTION_SECONDS": "60"}

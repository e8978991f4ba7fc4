"""The protocol's responses about the server and its models, as plain data that suits both JSON and protobuf."""

import time
from collections.abc import Iterable
from importlib.metadata import version as get_package_version
from typing import Any

from oarlock.api.kserve.inference import add_lod_specs
from oarlock.api.kserve.tensors import get_datatype
from oarlock.runtime import TensorSpec
from oarlock.serving.inference_service import InferenceService
from oarlock.serving.metrics.model_metrics import RequestTotals
from oarlock_client.errors import InvalidArgumentError, NotFoundError

_PLATFORM = "paddle"
_EXTENSIONS = ["binary_tensor_data", "model_configuration", "model_repository", "statistics"]


def get_server_metadata() -> dict[str, Any]:
    return {"name": "oarlock", "version": get_package_version("oarlock"), "extensions": _EXTENSIONS}


def is_model_ready(service: InferenceService, name: str, version: str) -> bool:
    try:
        return bool(service.list_ready_versions(name, version))
    except NotFoundError:
        return False


def get_model_metadata(service: InferenceService, name: str, version: str) -> dict[str, Any]:
    def describe_specs(specs: Iterable[TensorSpec]) -> list[dict[str, Any]]:
        return [
            {"name": spec.name, "datatype": get_datatype(spec.name, spec.dtype), "shape": spec.shape}
            for spec in add_lod_specs(specs)
        ]

    _, servable = service.describe_model(name, version)
    return {
        "name": name,
        "versions": service.list_ready_versions(name),
        "platform": _PLATFORM,
        "inputs": describe_specs(servable.inputs),
        "outputs": describe_specs(servable.outputs),
    }


def get_model_config(service: InferenceService, name: str, version: str) -> dict[str, Any]:
    """Triton's model configuration. With a `max_batch_size` above 0, `dims` omit the first dimension."""

    def describe_specs(specs: Iterable[TensorSpec]) -> list[dict[str, Any]]:
        return [
            {
                "name": spec.name,
                "data_type": f"TYPE_{get_datatype(spec.name, spec.dtype)}",
                "dims": spec.shape[1:] if max_batch_size else spec.shape,
            }
            for spec in add_lod_specs(specs)
        ]

    _, servable = service.describe_model(name, version)
    has_lod = any(spec.lod_level for spec in servable.inputs)  # then its tensors share no first dimension
    max_batch_size = 0 if has_lod else servable.max_batch_size
    return {
        "name": name,
        "platform": _PLATFORM,
        "backend": "oarlock",
        "max_batch_size": max_batch_size,
        "input": describe_specs(servable.inputs),
        "output": describe_specs(servable.outputs),
    }


def get_statistics(service: InferenceService, name: str, version: str) -> dict[str, Any]:
    totals_by_model = service.collect_totals(name, version)
    return {"model_stats": [_format_statistics(*key, totals) for key, totals in totals_by_model.items()]}


def list_models(service: InferenceService, only_ready: bool) -> list[dict[str, str]]:
    return [status._asdict() for status in service.list_model_statuses() if status.state == "READY" or not only_ready]


def load_model(service: InferenceService, name: str, parameters: Iterable[str]) -> None:
    if keys := sorted(parameters):
        raise InvalidArgumentError(f"a model loads only from its own files; the parameters {keys} are not supported")
    service.load_model(name)


def _format_statistics(name: str, version: str, totals: RequestTotals) -> dict[str, Any]:
    def format_duration(count: int, seconds: float = 0) -> dict[str, int]:
        return {"count": count, "ns": int(seconds * 1e9)}

    success_count, last_request_at = totals.success_count, totals.last_request_at
    return {
        "name": name,
        "version": version,
        "last_inference": int((time.time() - time.monotonic() + last_request_at) * 1000) if last_request_at else 0,
        "inference_count": int(totals.row_count),
        "execution_count": totals.run_count,
        "inference_stats": {
            "success": format_duration(success_count, totals.success_seconds),
            "fail": format_duration(totals.failure_count, totals.failure_seconds),
            "queue": format_duration(success_count, totals.queue_seconds),
            "compute_input": format_duration(success_count),
            "compute_infer": format_duration(success_count, totals.run_seconds),
            "compute_output": format_duration(success_count),
            "cache_hit": format_duration(0),
            "cache_miss": format_duration(0),
        },
    }

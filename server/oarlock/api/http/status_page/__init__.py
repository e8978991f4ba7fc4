"""The status page at `/`, and its data at `/v1/models`."""

import asyncio
import base64
import hashlib
from contextlib import suppress
from importlib.resources import files
from typing import Any

from starlette.requests import Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Route

from oarlock.api.http.responses import make_json_response
from oarlock.runtime import TensorSpec
from oarlock.serving.inference_service import InferenceService
from oarlock.serving.metrics.runtime_stats import get_model_labels, sum_op_counts, sum_pass_reports
from oarlock.serving.servables import Servable
from oarlock_client.errors import OarlockError

_METRICS = ("requests", "gc_freed_bytes", "gc_freed_vars", "run_peak_bytes", "scopes_alive", "compile_cache_bytes")


def create_routes(service: InferenceService) -> list[Route]:
    markup, style, script = ((files(__name__) / f"page.{kind}").read_text("utf-8") for kind in ("html", "css", "js"))
    document = markup.replace("<style>", f"<style>{style}").replace("<script>", f"<script>{script}")
    policy = (
        f"default-src 'none'; style-src {_hash_source(style)}; script-src {_hash_source(script)}; "
        "connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    )

    async def serve_page(_: Request) -> Response:
        return HTMLResponse(document, headers={"content-security-policy": policy})

    async def serve_models(_: Request) -> Response:
        return make_json_response({"models": await asyncio.to_thread(_describe_models, service)})

    return [Route("/", serve_page), Route("/v1/models", serve_models)]


def _describe_models(service: InferenceService) -> list[dict[str, Any]]:
    """Every version of every model. `figures` come from /metrics, so they cover all workers and devices."""
    models: dict[tuple[str, str], dict[str, Any]] = {}
    for status in service.list_model_statuses():
        model = models[status.name, status.version] = {**status._asdict(), "figures": dict.fromkeys(_METRICS, 0)}
        with suppress(OarlockError):  # the version is not ready
            model |= _describe_servable(service.describe_model(status.name, status.version)[1])
    for (family, _, label_pairs), value in service.collect_metrics().items():
        name, labels = family.removeprefix("oarlock_"), dict(label_pairs)
        if name in _METRICS and (key := (labels["model"], labels["version"])) in models:
            models[key]["figures"][name] += value
    return list(models.values())


def _describe_servable(servable: Servable) -> dict[str, Any]:
    return {
        "kind": servable.kind,
        "takes_images": servable.takes_images,
        "inputs": [_describe_spec(spec) for spec in servable.inputs],
        "outputs": [_describe_spec(spec) for spec in servable.outputs],
        "ops": dict(sum_op_counts(servable.models)),
        "passes": [total._asdict() for total in sum_pass_reports(servable.models)],
        "device": servable.device,
        **get_model_labels(servable.models),
    }


def _describe_spec(spec: TensorSpec) -> dict[str, Any]:
    return {"name": spec.name, "dtype": spec.dtype.name, "shape": spec.shape, "lod_level": spec.lod_level}


def _hash_source(text: str) -> str:
    """As a Content-Security-Policy source expression."""
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"

"""The transports' only entry point.

For an inference request, a transport creates a RequestContext, calls `admit_request` before it reads the body, calls
`run_model` or `run_pipeline`, encodes the result, and ends with `complete_request` or `fail_request`.
"""

import logging
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from oarlock.engines import assign_worker_device, list_active_engines, release_activations, select_engines
from oarlock.ops.plugins import import_plugins
from oarlock.pipelines import Result
from oarlock.pipelines.base import PipelineContext
from oarlock.program import Tensor
from oarlock.serving.logs import log_fields
from oarlock.serving.metrics.aggregation import TotalsByModel
from oarlock.serving.metrics.collector import collect_model_samples, collect_process_samples
from oarlock.serving.metrics.families import MetricSamples
from oarlock.serving.metrics.model_metrics import ModelMetrics
from oarlock.serving.repository.manager import ModelRepository
from oarlock.serving.repository.model_version import ModelStatus, ModelVersion
from oarlock.serving.repository.scanner import FileSnapshot
from oarlock.serving.request_context import Clock, RequestContext
from oarlock.serving.request_log import MAX_ID_LENGTH, RequestLogger
from oarlock.serving.scheduler import policy
from oarlock.serving.scheduler.job import FunctionJob, Job
from oarlock.serving.scheduler.scheduler import Scheduler
from oarlock.serving.scheduler.state import AdmissionFuture, ModelQueue, QueueSize
from oarlock.serving.servables import LoadDefaults, Servable, TensorServable, load_servable
from oarlock.serving.settings import Settings
from oarlock.system.cpu import get_cpu_budget
from oarlock.system.memory import get_memory_limit
from oarlock_client.errors import InvalidArgumentError, ModelLoadError, OarlockError, PermissionDeniedError

log = logging.getLogger(__name__)

_MIN_BLOCKING_RUN_SECONDS = 0.0002  # a shorter run costs less than waking another thread
_LARGE_RUN_BYTES = 32 << 20


class InferenceService:
    """The repository, the scheduler and the metrics of one process."""

    def __init__(
        self,
        settings: Settings,
        worker_index: int = 0,
        load_servable: Callable[[FileSnapshot, LoadDefaults], Servable] = load_servable,
        clock: Clock = time.monotonic,
    ) -> None:
        """Raises InvalidArgumentError if a plugin cannot be imported, or the machine lacks the engine or device."""
        self.settings, self.clock = settings, clock
        import_plugins(settings.plugins)
        device = assign_worker_device(settings.device, worker_index)
        select_engines(settings.engine, device)
        self.cpu_slot_count = max(1, (settings.threads or get_cpu_budget()) // settings.workers)
        self._host_run_bytes = settings.max_run_bytes or get_memory_limit() // 2 // settings.workers
        queue_limit = QueueSize(settings.max_queued_requests, int(settings.max_queued_bytes))
        self.scheduler = Scheduler(self.cpu_slot_count, self._host_run_bytes, queue_limit, clock)
        options = {"engine": settings.engine, "device": device, "threads": self.cpu_slot_count, "tuned": settings.tuned}
        defaults = LoadDefaults(options, worker_index)
        self.repository = ModelRepository(
            settings, lambda snapshot: load_servable(snapshot, defaults), self._create_queue, clock
        )
        # A worker replaces this with a call to its supervisor, which has every worker run `handle_command`.
        self.broadcast_command: Callable[..., Any] = self.handle_command
        self.is_stopping = False
        self._has_attempted_loads = False
        self._unrouted_request_metrics = ModelMetrics()
        self._request_logger = RequestLogger(settings.log_requests)

    # Lifecycle

    @property
    def is_ready(self) -> bool:
        return self._has_attempted_loads and self.repository.has_loaded_model and not self.is_stopping

    @property
    def max_admitted_count(self) -> int:
        """How many requests can be waiting or running, each on its thread. The members of a batch are extra."""
        return 2 * (self.cpu_slot_count + self.settings.device_slots + self.settings.max_queued_requests)

    def load_models(self) -> None:
        """Raises ModelLoadError only if there are models and all of them fail."""
        self.repository.poll_files(immediate=True)
        models = self.repository.list_versions()
        if models and not self.repository.has_loaded_model and not self.is_stopping:
            raise ModelLoadError("no model could be loaded: " + "; ".join(model.load_error for model in models))
        if not models:
            log.warning("found no model to serve", extra=log_fields(paths=[str(path) for path in self.settings.paths]))
        self._has_attempted_loads = True

    def list_run_seconds(self, used_since: float) -> list[float]:
        """The shortest recent run of each model that has had a request since `used_since`."""
        models = [model for model in self.repository.list_versions() if model.metrics.last_request_at > used_since]
        return [queue.times.min_run_seconds for queue in map(_get_queue, models) if queue]

    def begin_shutdown(self) -> None:
        """Report not ready, and load nothing more. Requests are still served."""
        self.is_stopping = True
        self.repository.stop_loading()

    # Inference

    def is_overloaded(self) -> bool:
        return self.scheduler.is_overloaded()

    def admit_request(
        self, context: RequestContext, get_model_hint: Callable[[], str] | None = None
    ) -> AdmissionFuture | None:
        """Returns None if the body may be read now, or else a future to wait for. Raises ResourceExhaustedError.

        `get_model_hint` is for a transport that cannot set `context.model_name` until it has read the body. It returns
        the model that the headers name, or "".
        """
        if not self.scheduler.is_admission_control_active():
            return None
        if get_model_hint is None:
            model = self.repository.find_ready_version(context.model_name, context.model_version)
        elif model := self.repository.find_only_version(get_model_hint()):
            context.model_name, context.get_connection_id = model.name, None
        return self.scheduler.admit_request(context, _get_queue(model))

    def cancel_deferred_request(self, context: RequestContext) -> None:
        """The client disconnected. That fails the request if it is still deferred, and otherwise does nothing."""
        if self.scheduler.withdraw_request(context):
            self.fail_request(context, context.make_disconnect_error(self.clock()))

    def run_model(
        self,
        context: RequestContext,
        feeds: Mapping[str, Tensor],
        fetch: Sequence[str] = (),
        convert: bool = False,
        layouts: Mapping[str, str] | None = None,
    ) -> dict[str, Tensor]:
        """Run the model that `context` names. Names in `feeds`, `fetch` and the result are the public ones."""
        with self.repository.acquire_handle(context.model_name, context.model_version) as handle:
            context.served_version, servable = handle.version, handle.servable
            if not isinstance(servable, TensorServable):
                raise InvalidArgumentError(
                    f"model {context.model_name!r} is a pipeline, {servable.kind!r}, which takes an image and no "
                    f"tensors: call Predict, or POST the image to /v1/pipelines/{context.model_name}"
                )
            job = servable.create_job(context, feeds, fetch, convert, layouts)
            return servable.rename_outputs(self._run_job(handle.queue, job), fetch)

    def run_pipeline(self, context: RequestContext, image_bytes: bytes) -> Result:
        """The image's header is validated before the request waits, and its pixels are decoded only once it runs."""

        def run_stages(deadline: float | None, single_threaded: bool) -> tuple[Result, Mapping[str, float]]:
            pipeline_context = PipelineContext(deadline, single_threaded)
            return pipeline.run(image, pipeline_context), pipeline_context.seconds

        with self.repository.acquire_handle(context.model_name, context.model_version) as handle:
            context.served_version = handle.version
            context.mark_thread_blocked()
            pipeline = handle.servable.get_pipeline()
            image = pipeline.open(image_bytes)
            job = FunctionJob(context, run_stages, len(image_bytes), pipeline.estimate_bytes(image))
            result, stage_seconds = self._run_job(handle.queue, job)
        if model := self.repository.find_ready_version(context.model_name, context.served_version):
            model.metrics.record_stages(stage_seconds)
        return result

    def complete_request(self, context: RequestContext) -> None:
        model, now = self._record_request(context, None)
        if self.settings.log_requests:
            self._request_logger.log_request(context, model, "OK", None, now)

    def fail_request(self, context: RequestContext, error: Exception) -> OarlockError:
        """Returns the error to send to the client."""
        if isinstance(error, InvalidArgumentError) and context.model_name and not context.served_version:
            error = self._find_lookup_error(context) or error
        client_error = error if isinstance(error, OarlockError) else OarlockError()
        model, now = self._record_request(context, client_error)
        self._request_logger.log_request(context, model, client_error.code, error, now)
        if client_error is error:
            return client_error
        return OarlockError(f"{type(error).__name__}: {error} (request {context.id[:MAX_ID_LENGTH]})")

    # Queries and commands

    def list_model_statuses(self) -> list[ModelStatus]:
        return self.repository.list_statuses()

    def list_ready_versions(self, name: str, version: str = "") -> list[str]:
        """Oldest first. Raises NotFoundError."""
        return [model.version for model in reversed(self.repository.get_versions(name, version)) if model.handle]

    def describe_model(self, name: str, version: str = "") -> tuple[str, Servable]:
        """The version that would serve a request, and its servable, whose attributes may be read but not run."""
        handle = self.repository.get_handle(name, version)
        return handle.version, handle.servable

    def collect_metrics(self) -> MetricSamples:
        return self.broadcast_command("metrics")

    def collect_totals(self, name: str = "", version: str = "") -> TotalsByModel:
        """For one version, for every version of one model, or with no `name` for every model."""
        models = self.repository.get_versions(name, version) if name else self.repository.list_versions()
        keys = {(model.name, model.version) for model in models}
        return {key: totals for key, totals in self.broadcast_command("totals").items() if key in keys}

    def load_model(self, name: str) -> None:
        self._broadcast_model_command("load", name)

    def unload_model(self, name: str) -> None:
        self._broadcast_model_command("unload", name)

    def handle_command(self, command: str, name: str = "") -> Any:
        """This process's part of a command that is broadcast to every worker."""
        models = self.repository.list_versions()
        if command == "metrics":
            samples = collect_model_samples(
                models, self._unrouted_request_metrics, self.scheduler.count_queued_requests
            )
            return samples | collect_process_samples(self.cpu_slot_count, list_active_engines())
        if command == "totals":
            return {(model.name, model.version): model.metrics.compute_totals() for model in models}
        return {"load": self.repository.load_model, "unload": self.repository.unload_model}[command](name)

    def _broadcast_model_command(self, command: str, name: str) -> None:
        if not self.settings.model_control:
            raise PermissionDeniedError(f"{command}ing models is disabled; start the server with --model-control")
        self.broadcast_command(command, name)

    def _create_queue(self, servable: Servable) -> ModelQueue:
        memory = servable.models[0].context.compiled.engines.preferred.get_memory_usage()
        max_run_bytes = policy.choose_run_bytes_limit(
            self.settings.max_run_bytes, memory.total_bytes if memory else None, self._host_run_bytes
        )
        return self.scheduler.create_queue(servable.device, self.settings.device_slots, max_run_bytes)

    def _run_job(self, queue: ModelQueue, job: Job) -> Any:
        context = job.context
        if queue.times.min_run_seconds > _MIN_BLOCKING_RUN_SECONDS:
            context.mark_thread_blocked()
        submitted_at = self.clock()
        try:
            return self.scheduler.run_job(queue, job)
        finally:
            if job.started_at is not None:
                context.queue_seconds, context.run_seconds = job.started_at - submitted_at, job.run_seconds
                context.batch_row_count = job.batch_row_count
                # With concurrent runs, each variant would otherwise keep the activations of its own largest run.
                if job.run_bytes > _LARGE_RUN_BYTES and self.scheduler.has_running_jobs(queue):
                    release_activations()

    def _find_lookup_error(self, context: RequestContext) -> OarlockError | None:
        """A model that is unknown or not ready is reported in preference to a malformed body."""
        try:
            self.repository.get_handle(context.model_name, context.model_version)
        except OarlockError as error:
            return error
        return None

    def _record_request(self, context: RequestContext, error: OarlockError | None) -> tuple[ModelVersion | None, float]:
        now = self.clock()
        model = self.repository.find_ready_version(context.model_name, context.served_version or context.model_version)
        metrics = model.metrics if model else self._unrouted_request_metrics
        metrics.record_request(context, error.code if error else "OK", now)
        self.scheduler.finish_request(context, _get_queue(model), error, now)
        return model, now


def _get_queue(model: ModelVersion | None) -> ModelQueue | None:
    handle = model.handle if model else None
    return handle.queue if handle else None

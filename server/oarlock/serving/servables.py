"""A loaded model or pipeline, in the form in which it is served."""

import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import BaseModel, Field

from oarlock.config.settings_files import read_settings_files, split_settings
from oarlock.engines import assign_worker_device
from oarlock.pipelines import Pipeline
from oarlock.pipelines.exported import NAMES, find_exported
from oarlock.pipelines.loading import assemble, refuse_stray_keys, runtime_values
from oarlock.program import Tensor, VarKind
from oarlock.runtime import Model, TensorSpec, load
from oarlock.serving.aliases import read_aliases
from oarlock.serving.repository.scanner import FileSnapshot
from oarlock.serving.request_context import RequestContext
from oarlock.serving.scheduler.batching import TensorJob
from oarlock_client.errors import InvalidArgumentError, ModelLoadError


class LoadDefaults(NamedTuple):
    options: Mapping[str, Any]  # arguments of `oarlock.load`, which a model's settings may override
    worker_index: int = 0


class TensorSettings(BaseModel):
    """How a tensor model is served."""

    max_batch_size: int = Field(32, ge=1)  # rows in a batch; 1 disables batching
    expose_inner_variables: bool = False


class Servable:
    """Every kind shares the repository, the scheduler and the metrics."""

    kind: str
    models: Sequence[Model]  # their passes, GC and caches are reported under this servable's name
    inputs: Sequence[TensorSpec] = ()  # with their public names
    outputs: Sequence[TensorSpec] = ()
    batching = False
    max_batch_size = 0  # 0 without batching
    takes_images = False

    @property
    def device(self) -> str:
        """The models of a pipeline share one `device` setting."""
        return self.models[0].device

    def get_pipeline(self) -> Pipeline:
        raise InvalidArgumentError(
            f"the model takes only tensors: it has none of {', '.join(NAMES)}, and no `pipeline` in an oarlock.yaml"
        )

    def close(self) -> None:
        for model in self.models:
            model.close()


class PipelineServable(Servable):
    """A directory whose settings name a pipeline."""

    takes_images = True

    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline
        self.kind, self.models = pipeline.kind, pipeline.models

    def get_pipeline(self) -> Pipeline:
        return self._pipeline

    def close(self) -> None:
        self._pipeline.close()


class TensorServable(Servable):
    """A model whose inputs and outputs are tensors."""

    kind = "tensors"

    def __init__(self, model: Model, settings: TensorSettings, directory: Path) -> None:
        self.model, self.models, self._settings = model, [model], settings
        input_names, output_names = ([spec.name for spec in specs] for specs in (model.inputs, model.outputs))
        public_inputs, public_outputs = read_aliases(directory, input_names, output_names)
        self.inputs = [replace(spec, name=public_inputs[spec.name]) for spec in model.inputs]
        self.outputs = [replace(spec, name=public_outputs[spec.name]) for spec in model.outputs]
        self._input_variables = _map_names_to_variables(public_inputs)
        self._output_variables = _map_names_to_variables(public_outputs)
        self._declared_outputs = set(output_names)
        self._non_tensor_outputs = {spec.name: spec.kind for spec in model.outputs if spec.kind is not VarKind.TENSOR}
        self._input_aliases = {name: public for name, public in public_inputs.items() if name != public}
        self._unaliased_inputs = public_inputs.keys() - self._input_aliases.keys()
        has_output_aliases = any(name != public for name, public in public_outputs.items())
        self._aliased_fetch = list(public_outputs.values()) if has_output_aliases else None
        self.batching = (
            settings.max_batch_size > 1
            and model.options.autotune  # otherwise outputs must be bit-identical, and the batch size affects rounding
            and all(spec.shape[:1] == (-1,) for spec in self.inputs)
            and (model.are_rows_independent or model.sequence_row_sources is not None)
        )
        self.max_batch_size = settings.max_batch_size if self.batching else 0

    def create_job(
        self,
        context: RequestContext,
        feeds: Mapping[str, Tensor],
        fetch: Sequence[str],
        convert: bool,
        layouts: Mapping[str, str] | None,
    ) -> TensorJob:
        """This validates the request, so that an invalid one never waits."""
        is_declared_signature = True
        if not feeds.keys() <= self._unaliased_inputs:
            variables = self._resolve_names("input", list(feeds), self._input_variables, self.inputs)
            is_declared_signature = feeds.keys() <= self._input_variables.keys()
            layouts = layouts and {variables[name]: layout for name, layout in layouts.items()}
            feeds = {variables[name]: value for name, value in feeds.items()}
        if self._input_aliases and is_declared_signature:
            self._check_aliased_feeds(feeds)
        fetch_variables = None
        if fetch:
            # Each fetch list is compiled separately, so every order of one set maps to the same list.
            requested = set(self._resolve_names("output", fetch, self._output_variables, self.outputs).values())
            fetch_variables = None if requested == self._declared_outputs else sorted(requested)
            is_declared_signature = is_declared_signature and requested <= self._declared_outputs
        for name, kind in self._non_tensor_outputs.items():
            if fetch_variables is None or name in fetch_variables:
                raise InvalidArgumentError(
                    f"the output {name!r} is of the kind {kind.value}, and a response holds only tensors; "
                    "fetch the other outputs by name, or use the library"
                )
        feeds = self.model.validate_feeds(feeds, convert=convert, layouts=layouts)
        max_batch_row_count = self.max_batch_size if is_declared_signature else 0
        return TensorJob(context, self.model, feeds, fetch_variables, max_batch_row_count)

    def rename_outputs(self, outputs: dict[str, Tensor], fetch: Sequence[str]) -> dict[str, Tensor]:
        """A job's outputs, under the names and in the order of the request's `fetch`."""
        names = fetch or self._aliased_fetch
        return {name: outputs[self._output_variables.get(name, name)] for name in names} if names else outputs

    def _check_aliased_feeds(self, feeds: Mapping[str, Tensor]) -> None:
        """The runtime's error would name the variables, and the client knows only their aliases."""
        if missing_aliases := [alias for name, alias in self._input_aliases.items() if name not in feeds]:
            raise InvalidArgumentError(f"missing feed {', '.join(map(repr, missing_aliases))}")

    def _resolve_names(
        self, role: str, names: Sequence[str], variables: Mapping[str, str], specs: Sequence[TensorSpec]
    ) -> dict[str, str]:
        if not self._settings.expose_inner_variables:
            for name in names:
                if name not in variables:
                    known_names = [spec.name for spec in specs]
                    raise InvalidArgumentError(f"the model has no {role} {name!r}; its {role}s are {known_names}")
        resolved = {name: variables.get(name, name) for name in names}
        if len(set(resolved.values())) < len(resolved):
            raise InvalidArgumentError(f"two of {list(resolved)} are names of the same {role}")
        return resolved


class ExportedServable(TensorServable):
    """A tensor model with the configuration file that its Paddle suite exported, which lets it take images too.

    Its pipeline is loaded for the first image, so that it costs nothing if clients send only tensors.
    """

    takes_images = True

    def __init__(
        self, model: Model, settings: TensorSettings, directory: Path, load_pipeline: Callable[[], Pipeline]
    ) -> None:
        super().__init__(model, settings, directory)
        self._load_pipeline, self._load_lock = load_pipeline, threading.Lock()
        self._pipeline: Pipeline | None = None
        self._load_error = ""

    def get_pipeline(self) -> Pipeline:
        with self._load_lock:
            if self._pipeline is None and not self._load_error:
                try:
                    self._pipeline = self._load_pipeline()
                    self.models = [self.model, *self._pipeline.models]
                except ModelLoadError as error:
                    self._load_error = str(error)
        if self._pipeline is None:
            raise ModelLoadError(self._load_error)
        return self._pipeline


def load_servable(snapshot: FileSnapshot, defaults: LoadDefaults) -> Servable:
    """Load, compile and warm up."""
    path, settings_files = snapshot.path, snapshot.settings_files
    values = read_settings_files(settings_files)
    if "device" in values:
        with suppress(InvalidArgumentError):  # `split_settings` reports an invalid name, with its file
            values["device"] = assign_worker_device(values["device"], defaults.worker_index)
    if "pipeline" in values:
        return PipelineServable(assemble(path, {**defaults.options, **values}, settings_files))
    refuse_stray_keys(values, settings_files)
    settings, model_options = split_settings(TensorSettings, values, settings_files)
    options = {**defaults.options, **model_options}
    model = load(path, **options)
    try:
        if exported := find_exported(path):
            load_pipeline = partial(assemble, path, runtime_values(options), read=(model.program, exported))
            return ExportedServable(model, settings, snapshot.directory, load_pipeline)
        return TensorServable(model, settings, snapshot.directory)
    except BaseException:
        model.close()
        raise


def _map_names_to_variables(public_names: Mapping[str, str]) -> dict[str, str]:
    """A variable's own name is accepted too, unless it is another variable's alias."""
    return {name: name for name in public_names} | {public: name for name, public in public_names.items()}

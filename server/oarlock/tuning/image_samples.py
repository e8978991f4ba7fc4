"""Creates samples by recording the feeds that a pipeline passes to a model for each image."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from oarlock.pipelines import Pipeline
from oarlock.program import Program
from oarlock.runtime import Model
from oarlock.tuning.samples import Sample
from oarlock_client.errors import InvalidArgumentError, OarlockError


def record_image_samples(program: Program, pipeline: Pipeline, image_paths: Iterable[Path]) -> Iterator[Sample]:
    """An image may yield many samples, such as one per text line. This patches `pipeline`, so do not reuse it."""
    wrapper = next((model for model in pipeline.models if _has_all_weights(model.program, program)), None)
    if wrapper is None:
        raise InvalidArgumentError(f"the {pipeline.kind} pipeline does not use this model")
    original_run, recorded_feeds = wrapper.run, []

    def record_and_run(feeds: Mapping[str, Any], **options: Any) -> dict[str, Any]:
        recorded_feeds.append(feeds)
        return original_run(feeds, **options)

    wrapper.run = record_and_run  # type: ignore[method-assign,assignment]
    for path in image_paths:
        try:
            pipeline.predict(path)
        except OarlockError as error:
            raise type(error)(f"{path}: {error}") from None
        for feeds in recorded_feeds:
            normalised = Model.run(wrapper, feeds, [name for name in program.feed_names if name not in feeds])
            yield Sample(str(path), {name: {**feeds, **normalised}[name] for name in program.feed_names})
        recorded_feeds.clear()


def _has_all_weights(outer: Program, inner: Program) -> bool:
    return all(
        name in outer.weights and np.array_equal(np.asarray(outer.weights[name]), np.asarray(weight), equal_nan=True)
        for name, weight in inner.weights.items()
    )

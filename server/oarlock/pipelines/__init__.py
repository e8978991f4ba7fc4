"""Pipelines: preprocessing, one or more models, and postprocessing from an image to a JSON result.

Importing this package imports no image library. Loading a pipeline does.
"""

from oarlock.pipelines.base import Pipeline, Result
from oarlock.pipelines.loading import load_pipeline

__all__ = ["Pipeline", "Result", "load_pipeline"]

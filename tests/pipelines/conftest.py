import pytest

from oarlock.pipelines import load_pipeline
from tests.support.pages import ocr_settings


@pytest.fixture(scope="session")
def table():
    with load_pipeline(**ocr_settings(table=True), warm_up=False, compile_cache_bytes=0) as pipeline:
        yield pipeline


@pytest.fixture(scope="session")
def ocr(table):
    """The table pipeline's OCR pipeline, which avoids loading three models twice."""
    return table._ocr

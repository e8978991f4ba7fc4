import pytest

pytest.register_assert_rewrite("tests.oracle")
pytest_plugins = ["tests.support.torch_plugin"]

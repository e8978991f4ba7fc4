"""The dashboard and the alerts, against a real Prometheus that scrapes a server under load."""

import io
import json
import re
from contextlib import suppress

import numpy as np
import pytest
import yaml
from PIL import Image

from oarlock.serving.metrics.families import FAMILIES
from oarlock_client import InvalidArgumentError
from tests.support import image_models
from tests.support.data import REPOSITORY
from tests.support.other_programs import output, program, running_prometheus
from tests.support.server import running_server, wait_until

PROMETHEUS = REPOSITORY / "deploy/prometheus"
DASHBOARD = json.loads((REPOSITORY / "deploy/grafana/dashboards/oarlock.json").read_text())
QUERIES = [target["expr"] for panel in DASHBOARD["panels"] for target in panel.get("targets", ())]
VARIABLES = [item["query"] for item in DASHBOARD["templating"]["list"] if item["type"] == "query"]
RULES = yaml.safe_load((PROMETHEUS / "alerts.yml").read_text())["groups"][0]["rules"]


def find_series_names(expressions):
    return {name for expression in expressions for name in re.findall(r"\b(?:oarlock|process)_\w+", expression)}


def test_every_queried_series_exists():
    suffixes = {"counter": ["_total"], "gauge": [""], "histogram": ["_bucket", "_count", "_sum"]}
    exported = {name + suffix for name, family in FAMILIES.items() for suffix in suffixes[family.type]}
    assert find_series_names([*QUERIES, *VARIABLES, *(rule["expr"] for rule in RULES)]) - exported == set()


def test_every_alert_fires_in_a_test():
    cases = yaml.safe_load((PROMETHEUS / "alerts_test.yml").read_text())["tests"]
    fired = {test["alertname"] for case in cases for test in case["alert_rule_test"] if test.get("exp_alerts")}
    assert fired == {rule["alert"] for rule in RULES}


@pytest.mark.parametrize("command", ["check config prometheus.yml", "test rules alerts_test.yml"])
def test_promtool_accepts_config_and_rules(command):
    assert "SUCCESS" in output(program("promtool", "promtool"), *command.split(), cwd=PROMETHEUS)


@pytest.mark.slow  # Prometheus waits five seconds before its first scrape
def test_every_dashboard_query_returns_data(tmp_path):
    image = io.BytesIO()
    Image.new("RGB", (40, 40), "red").save(image, "PNG")
    expressions = [query for query in QUERIES if "oarlock_device_memory_bytes" not in query]  # that needs a GPU
    expressions += [re.sub(r"label_values\((.*), (\w+)\)", r"count by (\2) (\1)", query) for query in VARIABLES]
    values = {"$job": "oarlock", "$model": ".*", "$__rate_interval": "1m"}
    empty_queries = {re.sub(r"\$\w+", lambda variable: values[variable[0]], expression) for expression in expressions}

    def send_requests_and_query():
        for row_count in range(1, 30):
            server.client.run("digits", {"image": np.zeros((row_count, 1, 8, 8), "float32")})
        server.client.predict("colours", image.getvalue())
        with suppress(InvalidArgumentError):
            server.client.run("digits", {})
        empty_queries.difference_update(
            [
                expression
                for expression in empty_queries
                if any(series["value"][1] != "NaN" for series in run_query(expression))
            ]
        )
        return not empty_queries

    with running_server(REPOSITORY / "examples/models", image_models.classifier(tmp_path / "colours")) as server:
        config = yaml.safe_load((PROMETHEUS / "prometheus.yml").read_text())
        config["global"] = {"scrape_interval": "1s", "evaluation_interval": "1s"}
        config["rule_files"] = [str(PROMETHEUS / name) for name in config["rule_files"]]
        config["scrape_configs"][0]["static_configs"] = [{"targets": [server.http_address]}]
        (tmp_path / "prometheus.yml").write_text(json.dumps(config))
        with running_prometheus(tmp_path) as run_query:
            with suppress(AssertionError):
                wait_until(send_requests_and_query, 90)
            assert empty_queries == set()
            assert [rule["alert"] for rule in RULES if run_query(rule["expr"])] == []

"""Layouts, versions and reloads, with real files but no socket and no polling thread."""

import gc
import shutil

import numpy as np
import pytest

from oarlock.serving.inference_service import InferenceService
from oarlock.serving.request_context import RequestContext
from oarlock.serving.servables import load_servable
from oarlock.serving.settings import Settings
from oarlock_client import InvalidArgumentError, ModelLoadError, NotFoundError, PermissionDeniedError
from tests.support import image_models
from tests.support.data import shared
from tests.support.gated import ManualClock
from tests.support.tiny_models import affine, save, sum_and_difference

ZEROS = np.zeros((1, 4), "float32")


def start_service(*paths, load=load_servable, **settings):
    service = InferenceService(Settings(paths=paths, engine="onnxruntime", **settings), 0, load, ManualClock())
    service.repository.discover_models()
    service.load_models()
    return service


def run_model(service, name, feeds, fetch=(), version=""):
    context = RequestContext("test", service.clock)
    context.model_name, context.model_version = name, version
    return service.run_model(context, feeds, fetch)


def get_bias(service, name="m", version=""):
    """The bias of an affine model, which identifies its files."""
    return run_model(service, name, {"x": ZEROS}, version=version)["y"][0, 0]


def poll_twice(service):
    service.repository.poll_files()
    service.repository.poll_files()


def list_states(service):
    return [f"{status.name}/{status.version} {status.state}" for status in service.list_model_statuses()]


def count_loads(service):
    return service.repository.list_versions()[0].metrics.load_counts["success"]


def overwrite_model(model_directory, program):
    staged_directory = save(program, model_directory.with_name(".staged"))
    shutil.copytree(staged_directory, model_directory, dirs_exist_ok=True)
    shutil.rmtree(staged_directory)


def test_flat_and_versioned_directories_are_served_together(tmp_path):
    for relative_path, value in [("flat", 1), ("m/2", 2), ("m/10", 10), (".hidden", 0), ("m/old", 0)]:
        save(affine(value), tmp_path / relative_path)
    (tmp_path / "notes").mkdir()
    (tmp_path / "README").write_text("not a model")
    service = start_service(tmp_path)
    assert list_states(service) == ["flat/1 READY", "m/2 READY", "m/10 READY"]
    assert (get_bias(service), get_bias(service, version="2"), get_bias(service, "flat")) == (10, 2, 1)


@pytest.mark.parametrize(("saved", "served"), [("m", "m"), ("m/3", "m"), ("m", "m/model.pdmodel"), ("m", "m/../m/.")])
def test_served_path_may_be_one_model(tmp_path, saved, served):
    save(affine(5), tmp_path / saved)
    assert get_bias(start_service(tmp_path / served)) == 5


@pytest.mark.parametrize("relative_path", ["models", "models/1", "models/unpacked"])
def test_model_name_applies_to_single_kserve_directory(tmp_path, relative_path):
    save(affine(5), tmp_path / relative_path)
    assert list_states(start_service(tmp_path / "models", model_name="renamed")) == ["renamed/1 READY"]


def test_version_settings_override_model_settings(tmp_path):
    save(affine(), tmp_path / "m/1")
    save(affine(), tmp_path / "m/2", "op_by_op: false")
    (tmp_path / "m/oarlock.yaml").write_text("op_by_op: true\ngc_threshold: -1")
    service = start_service(tmp_path)

    def get_options():
        options = [service.describe_model("m", version)[1].model.options for version in "12"]
        return [(version_options.op_by_op, version_options.gc_threshold) for version_options in options]

    assert get_options() == [(True, -1), (False, -1)]
    (tmp_path / "m/oarlock.yaml").unlink()
    poll_twice(service)
    assert get_options() == [(False, 0), (False, 0)]


def test_start_fails_if_names_collide_or_every_model_fails(tmp_path):
    with pytest.raises(ModelLoadError, match="more than one directory would be served as m"):
        start_service(save(affine(), tmp_path / "a/m"), save(affine(), tmp_path / "b/m"))
    with pytest.raises(ModelLoadError, match="did you mean 'threads'"):
        start_service(save(affine(), tmp_path / "typo", "thread: 1"))


def test_empty_repository_becomes_ready_when_model_appears(tmp_path):
    service = start_service(tmp_path)
    assert not service.is_ready
    save(affine(3), tmp_path / "m")
    poll_twice(service)
    assert service.is_ready
    assert get_bias(service) == 3


def test_change_is_loaded_only_after_two_equal_scans(tmp_path):
    service = start_service(save(affine(1), tmp_path / "m"))
    for value in (2, 3):
        overwrite_model(tmp_path / "m", affine(value))
        service.repository.poll_files()
        assert get_bias(service) == 1
    service.repository.poll_files()
    assert get_bias(service) == 3
    poll_twice(service)
    assert service.repository.list_versions()[0].metrics.load_counts == {"success": 2, "failure": 0}


@pytest.mark.parametrize("file", ["model.pdmodel", "model.pdiparams"])
@pytest.mark.parametrize(
    "corrupt_file", [lambda path: path.write_bytes(path.read_bytes()[:40]), lambda path: path.unlink()]
)
def test_corrupt_files_are_reported_once_and_old_model_serves(tmp_path, file, corrupt_file):
    service = start_service(save(affine(1), tmp_path / "m"))
    corrupt_file(tmp_path / "m" / file)
    poll_twice(service)
    poll_twice(service)
    (model,) = service.repository.list_versions()
    assert (get_bias(service), model.status.state, model.metrics.load_counts["failure"]) == (1, "READY", 1)
    assert str(tmp_path / "m") in model.status.reason
    overwrite_model(tmp_path / "m", affine(2))
    poll_twice(service)
    assert (get_bias(service), model.status.reason) == (2, "")


@pytest.mark.parametrize("is_already_serving", [False, True])
def test_files_that_change_during_load_are_not_served(tmp_path, is_already_serving):
    changes = [affine(3)] + [None] * is_already_serving

    def load_then_change(snapshot, defaults):
        servable = load_servable(snapshot, defaults)
        if changes and (program := changes.pop()):
            overwrite_model(tmp_path / "m", program)
        return servable

    service = start_service(save(affine(1), tmp_path / "m"), load=load_then_change)
    if is_already_serving:
        overwrite_model(tmp_path / "m", affine(2))
        poll_twice(service)
        assert get_bias(service) == 1
        poll_twice(service)
    assert get_bias(service) == 3


@pytest.mark.parametrize("order", [1, -1])
def test_partial_update_waits_for_remaining_files(tmp_path, order):
    service, new_directory = start_service(save(affine(1), tmp_path / "m")), save(affine(2), tmp_path / "new")
    first, second = ["model.pdmodel", "model.pdiparams"][::order]
    shutil.copy(new_directory / first, tmp_path / "m")
    poll_twice(service)
    service.clock.advance(3)
    poll_twice(service)
    assert (get_bias(service), count_loads(service)) == (1, 1)
    shutil.copy(new_directory / second, tmp_path / "m")
    poll_twice(service)
    assert (get_bias(service), count_loads(service)) == (2, 2)


def test_new_weights_alone_are_served_after_timeout(tmp_path):
    service = start_service(save(affine(1), tmp_path / "m"))
    shutil.copy(save(affine(2), tmp_path / "new") / "model.pdiparams", tmp_path / "m")
    for size in range(4):
        (tmp_path / "m/.model.pdmodel.x7Qz").write_bytes(bytes(size))
        service.clock.advance(6)
        poll_twice(service)
        assert get_bias(service) == 1
    (tmp_path / "m/server.log").write_text("not a temporary file")
    for _ in range(2):
        service.clock.advance(6)
        poll_twice(service)
        assert (get_bias(service), count_loads(service)) == (2, 2)


def test_load_call_does_not_wait_for_remaining_files(tmp_path):
    service = start_service(save(affine(1), tmp_path / "m"), model_control=True)
    shutil.copy(save(affine(2), tmp_path / "new") / "model.pdiparams", tmp_path / "m")
    poll_twice(service)
    service.load_model("m")
    assert get_bias(service) == 2


@pytest.mark.parametrize("is_already_serving", [False, True])
@pytest.mark.parametrize("referenced_path", ["late", "late/model.pdmodel"])
def test_pipeline_loads_when_referenced_model_appears(tmp_path, referenced_path, is_already_serving):
    settings = tmp_path / "models/far/oarlock.yaml"
    settings.parent.mkdir(parents=True)
    service = start_service(tmp_path / "models")
    if is_already_serving:
        settings.write_text(f"pipeline: auto\nmodel: {image_models.classifier(tmp_path / 'early')}")
        poll_twice(service)
    settings.write_text(f"pipeline: auto\nmodel: ../../{referenced_path}")
    poll_twice(service)
    assert "late" in service.list_model_statuses()[0].reason
    image_models.classifier(tmp_path / "late")
    poll_twice(service)
    assert service.list_model_statuses() == [("far", "1", "READY", "")]
    (tmp_path / "late/inference.yml").write_text("[")
    poll_twice(service)
    assert "inference.yml" in service.list_model_statuses()[0].reason


def test_unrelated_file_causes_no_reload(tmp_path):
    service = start_service(save(affine(1), tmp_path / "m"))
    for name in ("server.log", "results.json", "README.md"):
        (tmp_path / "m" / name).write_text("{}")
    poll_twice(service)
    assert service.repository.list_versions()[0].metrics.load_counts["success"] == 1


def test_replaced_symlink_causes_reload(tmp_path):
    (tmp_path / "m").symlink_to(save(affine(1), tmp_path / ".first"))
    service = start_service(tmp_path)
    (tmp_path / ".next").symlink_to(save(affine(2), tmp_path / ".second"))
    (tmp_path / ".next").rename(tmp_path / "m")
    poll_twice(service)
    assert get_bias(service) == 2


def test_last_ready_version_serves_until_another_is_ready(tmp_path):
    save(affine(1), tmp_path / "m/1")
    service = start_service(tmp_path)
    save(affine(2), tmp_path / "m/2", "typo: 1")
    shutil.rmtree(tmp_path / "m/1")
    poll_twice(service)
    poll_twice(service)
    assert (list_states(service), get_bias(service)) == (["m/1 READY", "m/2 UNAVAILABLE"], 1)
    (tmp_path / "m/2/oarlock.yaml").unlink()
    poll_twice(service)
    assert (list_states(service), get_bias(service)) == (["m/2 READY"], 2)


def test_keep_versions_counts_only_ready_versions(tmp_path):
    for version in (1, 2, 3):
        save(affine(version), tmp_path / f"m/{version}", "typo: 1" if version == 3 else None)
    service = start_service(tmp_path, keep_versions=1)
    assert list_states(service) == ["m/1 UNAVAILABLE", "m/2 READY", "m/3 UNAVAILABLE"]
    save(affine(4), tmp_path / "m/4")
    poll_twice(service)
    assert [model.version for model in service.repository.list_versions()] == ["4"]
    shutil.rmtree(tmp_path / "m/4")
    poll_twice(service)
    poll_twice(service)
    assert get_bias(service) == 2


def test_model_is_unloaded_only_when_missing_from_two_scans(tmp_path):
    save(affine(1), tmp_path / "m")
    service = start_service(tmp_path)
    (tmp_path / "m").rename(tmp_path / ".away")
    service.repository.poll_files()
    assert get_bias(service) == 1
    service.repository.poll_files()
    with pytest.raises(NotFoundError):
        get_bias(service)


def test_load_and_unload_are_disabled_by_default(tmp_path):
    service = start_service(save(affine(), tmp_path / "m"))
    for command in (service.load_model, service.unload_model):
        with pytest.raises(PermissionDeniedError, match="--model-control"):
            command("m")


def test_load_cannot_access_paths_outside_repository(tmp_path):
    save(affine(), tmp_path / "repository/m")
    outside = save(affine(), tmp_path / "outside")
    service = start_service(tmp_path / "repository", model_control=True)
    for name in ("../outside", str(outside), "m/../../outside", "", "."):
        with pytest.raises(NotFoundError):
            service.load_model(name)


def test_unloaded_model_stays_unloaded_when_files_change(tmp_path):
    service = start_service(save(affine(1), tmp_path / "m"), model_control=True)
    service.unload_model("m")
    overwrite_model(tmp_path / "m", affine(2))
    poll_twice(service)
    assert list_states(service) == ["m/1 UNAVAILABLE"]
    service.load_model("m")
    assert get_bias(service) == 2


def test_unload_collects_garbage_once(tmp_path):
    def record_collection(phase, info):
        if phase == "start":
            generations.append(info["generation"])

    service, generations = start_service(save(affine(), tmp_path / "m"), model_control=True), []
    gc.disable()
    gc.callbacks.append(record_collection)
    try:
        service.unload_model("m")
    finally:
        gc.callbacks.remove(record_collection)
        gc.enable()
    assert generations == [2]


def test_aliases_name_inputs_and_outputs(tmp_path):
    conf = """feed_var { name: "a" alias_name: "b" is_lod_tensor: false feed_type: 1 shape: 4 }
    feed_var { name: "b" alias_name: "right" }
    fetch_var { name: "difference" alias_name: "gap" }"""
    model_directory = save(sum_and_difference(), tmp_path / "m")
    (model_directory / "serving_server_conf.prototxt").write_text(conf, "utf-8-sig", newline="\r\n")
    service, feeds = start_service(tmp_path), {"b": ZEROS + 5, "right": ZEROS + 1}
    assert {name: value[0, 0] for name, value in run_model(service, "m", feeds).items()} == {"sum": 6, "gap": 4}
    assert list(run_model(service, "m", feeds, ["difference"])) == ["difference"]
    with pytest.raises(InvalidArgumentError, match="same input"):
        run_model(service, "m", feeds | {"a": ZEROS})
    with pytest.raises(InvalidArgumentError, match="missing feed 'right'"):
        run_model(service, "m", {"b": ZEROS})


def test_paddle_serving_export_uses_its_aliases():
    service = start_service(shared("models", "fluid_uci_housing"))
    assert list(run_model(service, "fluid_uci_housing", {"x": np.ones((1, 13), "float32")})) == ["price"]

import shutil
import ssl
import subprocess

import httpx
import numpy as np
import pytest
from tritonclient.grpc import InferenceServerClient
from tritonclient.utils import InferenceServerException

from oarlock.api.security import check_tls_files
from oarlock.serving.settings import Settings
from oarlock_client import Client, InvalidArgumentError, Tls, UnauthenticatedError, UnavailableError
from tests.support import tiny_models
from tests.support.gated import gated_server

ROW = {"x": np.ones((1, 4), "float32")}


@pytest.fixture
def model_directory(tmp_path):
    return tiny_models.save(tiny_models.affine(), tmp_path / "m")


@pytest.fixture(scope="module")
def key_directory(tmp_path_factory):
    """Self-signed certificates, each its own CA: `server`, `client` and `untrusted`, with `.key` files."""
    if not shutil.which("openssl"):
        pytest.skip("openssl is not installed")
    directory = tmp_path_factory.mktemp("keys")
    for name in ("server", "client", "untrusted"):
        command = f"openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={name}"
        command += f" -addext subjectAltName=IP:127.0.0.1 -keyout {name}.key -out {name}"
        subprocess.run(command.split(), cwd=directory, check=True, capture_output=True)
    return directory


def try_both_ports(server, key_directory, trusted_ca, identity=None):
    """Whether gRPC and HTTP each serve a client that trusts `trusted_ca`, or with None uses no TLS."""
    identity_files = (key_directory / identity, key_directory / f"{identity}.key") if identity else ()
    context = ssl.create_default_context(cafile=key_directory / (trusted_ca or "server"))
    if identity:
        context.load_cert_chain(*identity_files)
    try:
        with Client(server.grpc_address, tls=trusted_ca and Tls(key_directory / trusted_ca, *identity_files)) as client:
            has_grpc_succeeded = client.run("m", ROW)["y"][0, 0] == 4
    except UnavailableError:
        has_grpc_succeeded = False
    try:
        url = f"{'https' if trusted_ca else 'http'}://{server.http_address}/v2/models/m"
        return has_grpc_succeeded, httpx.get(url, verify=context, trust_env=False, timeout=60).is_success
    except httpx.TransportError:
        return has_grpc_succeeded, False


def test_tls_on_both_ports(model_directory, key_directory):
    with gated_server(
        model_directory, tls_cert=key_directory / "server", tls_key=key_directory / "server.key"
    ) as server:
        assert try_both_ports(server, key_directory, "server") == (True, True)
        assert (
            try_both_ports(server, key_directory, None)
            == try_both_ports(server, key_directory, "untrusted")
            == (False, False)
        )


def test_mutual_tls_on_both_ports(model_directory, key_directory):
    files = {
        "tls_cert": key_directory / "server",
        "tls_key": key_directory / "server.key",
        "tls_client_ca": key_directory / "client",
    }
    with gated_server(model_directory, **files) as server:
        assert try_both_ports(server, key_directory, "server", "client") == (True, True)
        assert (
            try_both_ports(server, key_directory, "server")
            == try_both_ports(server, key_directory, "server", "untrusted")
            == (False, False)
        )


def test_mismatched_key_is_named(model_directory, key_directory):
    with pytest.raises(InvalidArgumentError, match=r"untrusted\.key"):
        check_tls_files(
            Settings(
                paths=[model_directory], tls_cert=key_directory / "server", tls_key=key_directory / "untrusted.key"
            )
        )


def test_token_is_required_except_for_health(model_directory):
    with gated_server(model_directory, token="open-sesame") as server:
        triton = InferenceServerClient(server.grpc_address)
        assert triton.is_server_ready()
        assert server.http.get("/v2/health/ready").is_success
        for token in (None, "open", "open-sesame!"):
            with Client(server.grpc_address, token=token) as client:
                for call in (
                    lambda: client.run("m", ROW),
                    client.list_models,
                    lambda: list(client.run_stream("m", [ROW])),
                ):
                    with pytest.raises(UnauthenticatedError):
                        call()
            headers = {"authorization": f"Bearer {token}"} if token else {}
            with pytest.raises(InferenceServerException, match="UNAUTHENTICATED"):
                triton.get_model_metadata("m", headers=headers)
            for path in ("/metrics", "/v2", "/v2/models/m", "/v2/health/ready/../../models/m", "/nothing"):
                assert server.http.get(path, headers=headers).status_code == 401
        assert server.http.get("/v2", headers={"authorization": "Bearer é".encode()}).status_code == 401
        assert server.http.get("/metrics", headers={"authorization": "bearer open-sesame"}).is_success
        with Client(server.grpc_address, token="\ufeffopen-sesame\r\n") as client:  # as read from a file
            assert client.list_models()
        with Client(server.grpc_address, token="open-sesame") as client:
            assert client.run("m", ROW)["y"][0, 0] == 4

"""Invalid constructor arguments are rejected before any connection is made."""

import pytest

from oarlock_client import AsyncClient, Client, InvalidArgumentError, Tls


@pytest.mark.parametrize("client_class", [Client, AsyncClient])
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"address": "http://127.0.0.1:8001"}, "expected HOST:PORT"),
        ({"address": ["127.0.0.1:8001", "GRPC://127.0.0.1:8002"]}, "is a URL"),
        ({"token": "s\u00e9same"}, "ASCII"),
        ({"tls": True}, "must be a Tls"),
        ({"tls": Tls(ca="absent.pem")}, "cannot read absent.pem"),
        ({"tls": Tls(cert=__file__)}, "both cert and key"),
    ],
)
def test_invalid_argument_is_named_in_error(client_class, arguments, message):
    with pytest.raises(InvalidArgumentError, match=message):
        client_class(**arguments)

"""The image's health check: exit status 0 if the server is ready. It reads the server's environment variables."""

import os
import ssl
import sys
from http.client import HTTPConnection, HTTPSConnection

port = int(os.environ.get("OARLOCK_HTTP_PORT") or 8000)
if os.environ.get("OARLOCK_TLS_CERT"):
    tls_context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    # The certificate names the service, not loopback.
    tls_context.check_hostname, tls_context.verify_mode = False, ssl.CERT_NONE
    tls_context.load_cert_chain(os.environ["OARLOCK_TLS_CERT"], os.environ.get("OARLOCK_TLS_KEY"))  # for mutual TLS
    connection = HTTPSConnection("localhost", port, timeout=4, context=tls_context)
else:
    connection = HTTPConnection("localhost", port, timeout=4)
try:
    connection.request("GET", "/v2/health/ready")
    sys.exit(0 if connection.getresponse().status == 200 else "not ready")
except OSError as error:
    sys.exit(f"no response on port {port}: {error}")

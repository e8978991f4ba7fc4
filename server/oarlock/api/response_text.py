"""Makes text that a client supplied safe to send back."""

from oarlock.serving.request_log import MAX_ID_LENGTH

# A gRPC status is sent in a header, where a byte may be encoded as three, and clients drop headers over 8 KiB.
_MAX_MESSAGE_BYTES = 2200


def truncate_message(message: str) -> str:
    encoded = message.encode("utf-8", "backslashreplace")
    if len(encoded) > _MAX_MESSAGE_BYTES:
        encoded = encoded[: _MAX_MESSAGE_BYTES * 3 // 4] + b" ... " + encoded[-_MAX_MESSAGE_BYTES // 4 :]
    return encoded.decode("utf-8", "ignore")


def is_header_safe(text: str) -> bool:
    return 0 < len(text) <= MAX_ID_LENGTH and text.isascii() and text.isprintable() and text == text.strip()

"""Keeps credentials out of messages and logs."""

import re

_URL = re.compile(r"(?<=://)(?<!file://)[^\s'\"<>`]+")
_SECRETS_IN_URL = re.compile(
    r"^[^/]+(?=@)"  # A user and a password, or a token.
    r"|(?<=/t/)[^/]+(?=/)"  # A conda channel's token.
    r"|(?<=\?)[^#)=?]*=[^#)]*"  # A query, which may be a signature.
)
_SECRET_SETTING = re.compile(r"(?is)^([\w.-]*(?:password|passphrase|secret|token|credentials?|api_?key)=).+")


def without_credentials(text: str) -> str:
    """Replace the secret parts of each URL in a text with asterisks."""
    return _URL.sub(lambda url: _SECRETS_IN_URL.sub("***", url[0]), text)


def argument_without_credentials(argument: str) -> str:
    """Hide the credentials in one word of a command, which may also be like `-Dproxy.password=VALUE`."""
    return _SECRET_SETTING.sub(r"\1***", without_credentials(argument))

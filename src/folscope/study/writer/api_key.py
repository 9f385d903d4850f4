"""Which API key, if any, may go to a server."""

import os
import re
from ipaddress import ip_address
from urllib.parse import urlsplit

from folscope.errors import InputError

_OPENAI = re.compile(r"https://([a-z]+\.)?api\.openai\.com(:443)?(/|$)", re.IGNORECASE)


def api_key_for(url: str, variable: str | None) -> str | None:
    """The one in the variable that the user names. Unasked, OPENAI_API_KEY goes to OpenAI alone."""
    if re.match(r"\w+://[^/]*@", url):
        raise InputError("--url: it has a user name or a password. Put the key in a variable, and give --key-env.")
    if variable is None and not is_openai(url):
        return None
    key = os.environ.get(variable or "OPENAI_API_KEY", "").strip()
    if not re.fullmatch(r"[!-~]+", key):  # the name is not shown, as it may be the key itself
        source = "--key-env: the variable of that name" if variable else "OPENAI_API_KEY"
        raise InputError(f"{source} is not set, or does not hold a key.")
    if not (url.startswith("https://") or is_plain_loopback(url)):
        raise InputError(f"{url}: the key would leave this machine unencrypted. Use https, or a tunnel to localhost.")
    return key


def is_openai(url: str) -> bool:
    return bool(_OPENAI.match(url))


def is_plain_loopback(url: str) -> bool:
    """Whether it is unencrypted HTTP to this machine."""
    try:
        parts = urlsplit(url)
        return parts.scheme == "http" and (
            parts.hostname == "localhost" or ip_address(parts.hostname or "").is_loopback
        )
    except ValueError:
        return False

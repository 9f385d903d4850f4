"""One request to an OpenAI-compatible server. Its own error text is never stored or shown: that can quote the key."""

import os
import re
from functools import partial
from ipaddress import ip_address
from typing import Any
from urllib.parse import urlsplit

from folscope.errors import InputError

_OPENAI = re.compile(r"https://([a-z]+\.)?api\.openai\.com(:443)?(/|$)", re.IGNORECASE)
_NO_QUOTA = "insufficient_quota"
_PLAIN_HEADERS = {"host", "accept", "accept-encoding", "connection", "content-length", "content-type", "user-agent"}
_OPTIONS = {"temperature": "--temperature", "max_tokens": "--max-tokens", "max_completion_tokens": "--max-tokens"}


class Endpoint:
    """A client of one model on one server."""

    def __init__(
        self,
        url: str,
        key_env: str | None,
        model: str,
        max_tokens: int,
        temperature: float,
        retries: int,
        timeout: float,
    ) -> None:
        try:
            import openai
        except ImportError:
            raise InputError('`folscope write` needs the llm extra: pip install ".[llm]"') from None
        self.url, self.model, self.max_tokens, self.temperature = url, model, max_tokens, temperature
        self._limit_name = "max_tokens"  # local servers may know no other, and would then write without end
        key = api_key_for(url, key_env)
        self._key_advice = "Check the key" if key else "No key was sent. Name its variable with --key-env"
        request_hooks = [] if _OPENAI.match(url) else [partial(_without_openais_headers, key)]
        self._client = openai.OpenAI(
            base_url=url,
            api_key=key or "none",  # given none, the client would read OPENAI_API_KEY itself
            max_retries=retries,
            timeout=timeout,
            http_client=openai.DefaultHttpxClient(
                trust_env=not _is_plain_loopback(url),  # HTTP_PROXY would take the request off this machine
                event_hooks={"request": request_hooks, "response": [_forbid_useless_retry]},
            ),
        )

    def ask(self, topic: str, prompt: str) -> dict[str, Any]:
        """Return an entry for the log, with the reply or a passing failure. A failure that would repeat is an error."""
        import openai

        entry = {"topic": topic, "model": self.model, "prompt": prompt}
        limit_name = self._limit_name
        request: dict[str, Any] = {"model": self.model, "temperature": self.temperature, limit_name: self.max_tokens}
        try:
            choice = self._client.chat.completions.create(
                messages=[{"role": "user", "content": prompt}], **request
            ).choices[0]
            reply = (choice.message.content or "").encode(errors="replace").decode()
            return entry | {"reply": reply, "cut_off": choice.finish_reason == "length"}
        except openai.APITimeoutError:
            return entry | {"failure": "timed out"}
        except openai.APIConnectionError as error:
            if "Connect" in type(error.__cause__).__name__:
                raise InputError(f"{self.url}: could not connect. Check --url; the same command continues.") from None
            return entry | {"failure": "connection lost"}
        except openai.APIStatusError as error:
            if error.status_code == 400 and limit_name == "max_tokens" and "max_completion_tokens" in error.message:
                self._limit_name = "max_completion_tokens"  # as OpenAI's reasoning models ask
                return self.ask(topic, prompt)
            if _NO_QUOTA in (error.code, error.type):
                raise InputError(
                    f"{self.url}: the account has no quota left. The same command continues later."
                ) from None
            if error.status_code in (408, 409, 429) or error.status_code >= 500:
                return entry | {"failure": f"HTTP {error.status_code}"}
            option = _OPTIONS.get(str(error.param), "--url and --model")
            advice = self._key_advice if error.status_code in (401, 403) else f"Check {option}"
            raise InputError(f"{self.url}: the server refused with HTTP {error.status_code}. {advice}.") from None
        except (AttributeError, IndexError, TypeError, ValueError):
            return entry | {"failure": "unreadable reply"}


def _without_openais_headers(key: str | None, request: Any) -> None:
    """Remove the organisation, project and other headers that the client takes from OPENAI_* variables."""
    had_authorization = "authorization" in request.headers  # a redirect to another host takes it away
    for name in request.headers.keys() - _PLAIN_HEADERS:
        del request.headers[name]
    if key and had_authorization:
        request.headers["Authorization"] = f"Bearer {key}"


def _forbid_useless_retry(response: Any) -> None:
    """Keep the client from retrying a 429 that means the quota is spent."""
    if response.status_code == 429 and _NO_QUOTA.encode() in response.read():
        response.headers["x-should-retry"] = "false"


def api_key_for(url: str, variable: str | None) -> str | None:
    """Return the key in the variable that the user names. Unasked, OPENAI_API_KEY goes to OpenAI alone."""
    if re.match(r"\w+://[^/]*@", url):
        raise InputError("--url: it has a user name or a password. Put the key in a variable, and give --key-env.")
    if variable is None and not _OPENAI.match(url):
        return None
    key = os.environ.get(variable or "OPENAI_API_KEY", "").strip()
    if not re.fullmatch(r"[!-~]+", key):  # the name is not shown, as it may be the key itself
        source = "--key-env: the variable of that name" if variable else "OPENAI_API_KEY"
        raise InputError(f"{source} is not set, or does not hold a key.")
    if not (url.startswith("https://") or _is_plain_loopback(url)):
        raise InputError(f"{url}: the key would leave this machine unencrypted. Use https, or a tunnel to localhost.")
    return key


def _is_plain_loopback(url: str) -> bool:
    """Say whether a URL is unencrypted HTTP to this machine."""
    try:
        parts = urlsplit(url)
        return parts.scheme == "http" and (
            parts.hostname == "localhost" or ip_address(parts.hostname or "").is_loopback
        )
    except ValueError:
        return False

"""Posts to a server, and sorts its failures: a wrong key, a fault of the server's, or a no to this request."""

import json
import os
from typing import Any

import openai

from harness.settings.spec import ModelSpec
from harness.support.errors import FatalError, HarnessError
from harness.support.faults import item_error

_WORTH_A_RETRY = (408, 409, 429)


class ServerFault(HarnessError):
    """The server is down, busy or broken. Whatever its text says, this is no block and no refusal."""


class Rejected(HarnessError):
    """The server is working, and said no to this request."""

    def __init__(self, public: str, text: str = "", error: dict[str, Any] | None = None) -> None:
        super().__init__(item_error(public, text[:600]))
        self.text, self.error = text, error or {}
        """The whole body, and the object `error` in it."""


class Client:
    def __init__(self, spec: ModelSpec) -> None:
        self._spec = spec
        self._key = os.environ.get(spec.api_key_env, "").strip()
        self._client = openai.OpenAI(
            base_url=spec.url, api_key=self._key or "none", timeout=spec.timeout, max_retries=spec.retries
        )

    def post(self, path: str, body: dict[str, Any]) -> dict[str, Any]:
        try:
            answer = self._client.post(path, cast_to=object, body={"model": self._spec.model, **body})
        except openai.AuthenticationError:
            raise FatalError(
                f"The server refuses the key (401). Put a valid one in {self._spec.api_key_env}."
            ) from None
        except openai.APIStatusError as error:
            raise self._failure(error.status_code, error.response.text) from None
        except openai.APITimeoutError:
            raise ServerFault(
                item_error(f"The server gave no answer in {self._spec.timeout:g} s (--timeout)")
            ) from None
        except (openai.OpenAIError, ValueError) as error:
            cause = f"{self._spec.url}: {self.hidden(str(error))}"
            raise ServerFault(item_error("No usable answer came from the server", cause)) from None
        if isinstance(answer, dict) and answer.get("choices") and not answer.get("error"):
            return answer
        text = json.dumps(answer)
        if isinstance(status := _error_in(text).get("code"), int) and 400 <= status < 600:
            raise self._failure(status, text)  # A gateway that has sent 200 can only put the status in the body.
        raise ServerFault(item_error("The server's answer is not a completion", self.hidden(text)[:200]))

    def hidden(self, text: str) -> str:
        """`text` without the API key, and without half characters that no file can hold."""
        text = text.encode(errors="replace").decode()
        # Local servers take stand-ins such as "x", which are also ordinary text.
        return text.replace(self._key, "[key]") if len(self._key) >= 8 else text

    def close(self) -> None:
        self._client.close()

    def _failure(self, status: int, text: str) -> HarnessError:
        public, text = f"The server answered {status}", self.hidden(text)
        if status >= 500 or status in _WORTH_A_RETRY:
            return ServerFault(item_error(public, text[:600]))
        public += f", which can mean that it refuses the key in {self._spec.api_key_env}" if status == 403 else ""
        return Rejected(public, text, _error_in(text))


def _error_in(text: str) -> dict[str, Any]:
    try:
        body = json.loads(text)
    except ValueError:
        return {"message": text}
    body = body[0] if isinstance(body, list) and body else body  # Gemini wraps it in a list.
    error = body.get("error", body) if isinstance(body, dict) else body
    return error if isinstance(error, dict) else {"message": str(error)}

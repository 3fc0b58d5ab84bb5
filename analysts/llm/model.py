"""One model at one endpoint: requests, what they cost, and a cap on that."""

import json
import os
import re
import threading
import time
from collections.abc import Sequence
from typing import Annotated, Any, NamedTuple
from urllib.parse import urlsplit

import numpy as np
import pydantic
from pydantic import Field

from probegym.physics.errors import InputError, ProviderError, need_extra
from probegym.physics.reading import parse_json, read_json
from probegym.physics.settings import Settings
from probegym.physics.transcript import Message, Transcript, parts_of, png, user_message

UNRECORDED = ("concurrency", "max_cost_usd", "max_total_tokens", "retries", "request_timeout_s")
"""Options that change no result, so that a run may be resumed with others."""

MAX_EXTRA_BYTES = 2**20

_SAMPLING = ("temperature", "top_p", "max_tokens", "max_completion_tokens", "reasoning_effort")
_SENT_BACK = ("content", "tool_calls", "reasoning_content", "reasoning_details")
_TOO_LONG = re.compile(
    r"(?i)context[ _](length|size|window)|(prompt|input) is too long|maximum prompt length"
    r"|input token count.*exceeds"
)
_WITHHELD = ("content_filter", "error", "abort", "insufficient_system_resource")
_SHORTEST_KEY = 8
"""A shorter key is a placeholder for a local server, and a common word."""

Price = Annotated[float | None, Field(ge=0)]


class ContextFull(ProviderError):
    """The messages are more than the model can take."""


def failure_of(said: str) -> ProviderError:
    return (ContextFull if _TOO_LONG.search(said) else ProviderError)(said)


class ModelSettings(Settings):
    """Sampling is left to the provider unless given. Prices are dollars for a million tokens.

    `extra` is a JSON file of further fields for each request, such as a router's provider.
    """

    base_url: str | None = None
    key_env: str = "OPENAI_API_KEY"
    temperature: float | None = Field(None, ge=0, le=2)
    top_p: float | None = Field(None, gt=0, le=1)
    max_tokens: pydantic.PositiveInt | None = None
    max_completion_tokens: pydantic.PositiveInt | None = None
    reasoning_effort: str | None = None
    extra: pydantic.FilePath | None = None
    input_usd: Price = None
    output_usd: Price = None
    max_cost_usd: Price = None
    max_total_tokens: pydantic.NonNegativeInt | None = None
    concurrency: int = Field(4, ge=1, le=1024)
    retries: int = Field(6, ge=0, le=100)
    request_timeout_s: float = Field(600, gt=0, le=1e5)

    @pydantic.model_validator(mode="after")
    def _priced(self) -> "ModelSettings":
        if self.max_cost_usd is not None and None in (self.input_usd, self.output_usd):
            raise ValueError("max_cost_usd needs the prices input_usd and output_usd")
        return self


class Ledger:
    """What a whole run has spent, earlier sittings and failed episodes included. Once `halted` is
    set, no request is sent."""

    def __init__(self, tokens: float = 0, usd: float = 0) -> None:
        self.tokens, self.usd, self._lock = tokens, usd, threading.Lock()
        self.halted = threading.Event()

    def add(self, tokens: float, usd: float) -> None:
        with self._lock:
            self.tokens, self.usd = self.tokens + tokens, self.usd + usd


class Completion(NamedTuple):
    """`waited_s` is the time lost to the provider's failed tries, which is not the model's."""

    message: Message
    truncated: bool
    waited_s: float


class Model:
    """A model at an OpenAI-compatible endpoint. Its key comes from the environment.

    `model(prompt, images)` returns one reply's text, and `counts` says what such calls have cost.
    """

    def __init__(self, name: str, /, **settings: Any) -> None:
        need_extra("llm", "openai")
        import openai

        self.name, self.settings, self.ledger = name, (own := ModelSettings(**settings)), Ledger()
        self._key, self._own = os.environ.get(own.key_env, "").strip(), Transcript()
        self.counts = self._own.counts
        url = own.base_url or os.environ.get("OPENAI_BASE_URL")
        if not name:
            raise InputError("Name the model, as in llm:MODEL.")
        if not self._key and "key_env" in settings:
            raise InputError("The variable that key_env names is empty. Give its name, not a key.")
        if not self._key and not url:
            raise InputError(f"Set {own.key_env}, or for a local server OPENAI_BASE_URL.")
        if url and not re.fullmatch(r"https?://[^\s/@?]+(/[^\s@?]*)?", url):
            raise InputError(
                "The endpoint must read like http://127.0.0.1:8080/v1, with no key or query in it."
            )
        self.client = openai.OpenAI(
            api_key=self._key or "none",
            base_url=url,
            max_retries=own.retries,
            timeout=own.request_timeout_s,
        )
        self.sampling = {k: value for k in _SAMPLING if (value := getattr(own, k)) is not None}
        self.sampling |= read_json(own.extra, MAX_EXTRA_BYTES) if own.extra else {}

    def __call__(self, prompt: str, images: Sequence[np.ndarray] = ()) -> str:
        message = user_message(prompt, map(png, images))
        return str(self.complete([message], self._own).message["content"] or "")

    def record(self) -> dict[str, Any]:
        """What decides its replies. A local server's port is left out, as it may change."""
        url = urlsplit(str(self.client.base_url))
        local = url.hostname in ("127.0.0.1", "localhost", "::1")
        endpoint = "loopback" if local else url.geturl()
        own = {"model": self.name, "endpoint": endpoint, "sampling": self.sampling}
        return dict(json.loads(self.scrubbed(json.dumps(own))))

    def complete(
        self, messages: Sequence[Message], log: Transcript, functions: Sequence[Any] = ()
    ) -> Completion:
        """The next message. Rate limits, time-outs and server errors are retried, as the provider
        asks; what still fails raises `ProviderError`."""
        tools = [{"type": "function", "function": own} for own in functions]
        body = {"messages": list(messages), **({"tools": tools} if tools else {}), **self.sampling}
        text, waited_s = self.post("chat/completions", body)
        try:
            reply = parse_json(text, "The reply")
            self.charge(reply.get("usage"), log)
            choice = reply["choices"][0]
            said, ending = choice["message"], choice.get("finish_reason")
            message = {k: said[k] for k in _SENT_BACK if said.get(k)}
        except (ValueError, LookupError, TypeError, AttributeError, OverflowError):
            raise ProviderError(f"The reply holds no message: {text:.300}") from None
        about = {k: reply[k] for k in ("model", "provider", "system_fingerprint") if reply.get(k)}
        log.responses.append(about | {"usage": reply.get("usage"), "finish_reason": ending})
        if ending in _WITHHELD:
            raise ProviderError(f"The provider withheld the reply ({ending}).")
        log.counts.update(turns=1, truncated_replies=ending == "length")
        content = parts_of(message)[0] or said.get("refusal") or ""
        return Completion(
            {"role": "assistant"} | message | {"content": content}, ending == "length", waited_s
        )

    def post(self, path: str, body: dict[str, Any]) -> tuple[str, float]:
        """The text of the provider's answer, and the seconds lost before the try that gave it."""
        import openai

        if self.ledger.halted.is_set():
            raise ProviderError("The run was interrupted.")
        for spent, cap, what in (
            (self.ledger.usd, self.settings.max_cost_usd, "max_cost_usd"),
            (self.ledger.tokens, self.settings.max_total_tokens, "max_total_tokens"),
        ):
            if cap is not None and spent >= cap:
                raise ProviderError(f"The run has spent its {what} of {cap:g}. Raise it to go on.")
        start = time.monotonic()
        try:
            raw: Any = self.client.with_raw_response
            create = raw.responses.create if path == "responses" else raw.chat.completions.create
            named: Any = {} if path == "responses" else {"messages": []}
            # A model may write half of a surrogate pair, which UTF-8 cannot carry back.
            sent = json.dumps(body | {"model": self.name}, ensure_ascii=False)
            body = json.loads(sent.encode(errors="replace"))
            response = create(model=self.name, extra_body=body, **named).http_response
        except openai.APIError as error:
            said = self.scrubbed(f"{type(error).__name__}: {error}")[:1000]
            refused = getattr(error, "status_code", 0) in (400, 413)
            raise (failure_of if refused else ProviderError)(said) from None
        waited_s = time.monotonic() - start - response.elapsed.total_seconds()
        return self.scrubbed(response.text), max(waited_s, 0)

    def charge(self, usage: Any, log: Transcript) -> None:
        """Count a reply's `usage`, in the names of either Chat Completions or Responses."""
        own = self.settings
        if not usage and (own.max_cost_usd, own.max_total_tokens) != (None, None):
            self.ledger.add(np.inf, np.inf)
            raise ProviderError("The endpoint reports no usage, so the cap cannot be kept.")
        prompt, completion = (
            int((usage or {}).get(first) or (usage or {}).get(second) or 0)
            for first, second in (
                ("prompt_tokens", "input_tokens"),
                ("completion_tokens", "output_tokens"),
            )
        )
        # Some providers count a model's reasoning only in the total.
        completion = max(completion, int((usage or {}).get("total_tokens") or 0) - prompt)
        usd: Any = (prompt * (own.input_usd or 0) + completion * (own.output_usd or 0)) / 1e6
        log.counts.update(prompt_tokens=prompt, completion_tokens=completion, cost_usd=usd)
        self.ledger.add(prompt + completion, usd)

    def scrubbed(self, text: str) -> str:
        return text.replace(self._key, "[key]") if len(self._key) >= _SHORTEST_KEY else text

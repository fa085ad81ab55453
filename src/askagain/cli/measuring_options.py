"""The options that `run` and `diagnose` both take, declared once."""

import inspect
from collections.abc import Callable
from typing import Any

from askagain import limits
from askagain.cli import options as o


def _shared(
    *,
    base_url: o.BaseUrl = None,
    model: o.Model = None,
    api: o.Api = "chat",
    api_key_env: o.ApiKeyEnv = "OPENAI_API_KEY",
    header: o.Header = None,
    ca_bundle: o.CaBundle = None,
    prompt_set: o.Set = None,
    prompt: o.Prompt = None,
    system: o.System = None,
    limit: o.Limit = None,
    column: o.Column = None,
    file_format: o.Format = None,
    encoding: o.Encoding = None,
    temperature: o.Temperature = None,
    seed: o.Seed = None,
    max_tokens: o.MaxTokens = None,
    top_p: o.TopP = None,
    top_k: o.TopK = None,
    min_p: o.MinP = None,
    num_ctx: o.NumCtx = None,
    stream: o.Stream = None,
    logprobs: o.Logprobs = None,
    extra_body: o.ExtraBody = None,
    shuffle_seed: o.ShuffleSeed = 0,
    resume: o.Resume = False,
    force: o.Force = False,
    dry_run: o.DryRun = False,
    record_base_url: o.RecordBaseUrl = False,
    max_rps: o.MaxRps = None,
    max_total_tokens: o.MaxTotalTokens = None,
    connect_timeout: o.ConnectTimeout = limits.CONNECT_SECONDS,
    first_byte_timeout: o.FirstByteTimeout = limits.FIRST_BYTE_SECONDS,
    idle_timeout: o.IdleTimeout = limits.IDLE_SECONDS,
    timeout: o.Timeout = limits.REQUEST_SECONDS,
    max_response_mib: o.MaxResponseMib = limits.RESPONSE_MIB,
) -> None:
    """Only its signature is used."""


def with_measuring_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Show Typer the shared options in place of the command's `**shared`."""
    own = [p for p in inspect.signature(command).parameters.values() if p.kind is not p.VAR_KEYWORD]
    parameters = [*inspect.signature(_shared).parameters.values(), *own]
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return command

"""Asking a server for its models and its engine. Only allowlisted facts are kept."""

import re
from collections import Counter
from dataclasses import dataclass
from itertools import compress
from pathlib import PurePosixPath
from typing import Any

from askagain.endpoint.client import Client, holds_key
from askagain.endpoint.target import DEFAULT_KEY_VARIABLE, ends_in_api
from askagain.engines.catalogue import (
    ENGINES,
    LLAMA_CPP,
    OLLAMA,
    Engine,
    engine_named,
    facts_of_listed_model,
    spellings_of_model,
)
from askagain.errors import EndpointError, InputError
from askagain.option_names import cli_or_python, option
from askagain.schema.base import Json
from askagain.schema.response import Failure
from askagain.schema.run import Server

_METADATA_SECONDS = 10
# How many times a route is asked, to see whether its facts vary.
_STEADINESS_REQUESTS = 4


@dataclass(frozen=True)
class Listing:
    """The server's models by name, which is empty if it does not list them, and any failure."""

    models: dict[str, Json]
    failure: Failure | None = None

    def find(self, name: str) -> Json | None:
        """Return the entry of a model under any spelling or alias of its name, or None."""
        for spelling in spellings_of_model(name):
            if spelling in self.models:
                return self.models[spelling]
        aliased = (
            entry for entry in self.models.values() if name in _as_list(entry.get("aliases"))
        )
        return next(aliased, None)

    def describe(self) -> str:
        """Return the first models' names for a message, and how many more there are."""
        more = f" and {len(self.models) - 20} more" if len(self.models) > 20 else ""
        return ", ".join(name[:100] for name in list(self.models)[:20]) + more


async def list_models(client: Client) -> Listing:
    """Ask the server for its models, and settle whether the client's routes are under `/v1`."""
    seconds = client.endpoint.connect_timeout + min(_METADATA_SECONDS, client.endpoint.timeout)
    failure = None
    for path in _base_paths(client):
        answer = await client.fetch(path + "/models", seconds=seconds)
        if isinstance(answer, Failure) and answer.status == 401 and client.add_bearer():
            answer = await client.fetch(path + "/models", seconds=seconds)
        if isinstance(answer, Failure):
            # A key may be allowed to ask for completions and not for the list.
            is_refused = answer.status in (401, 403) and not client.endpoint.model
            if answer.reason == "connect" or is_refused:
                raise unusable(answer, client)
            failure = failure or answer
            if answer.status != 404 and answer.reason != "malformed":
                # Something is there, though it will not list its models.
                client.base_path = path if path.endswith("/api") else client.base_path
                break
        elif entries := _as_list(answer.get("data") if isinstance(answer, dict) else answer):
            client.base_path = path
            named = [
                item
                for item in entries
                if isinstance(item, dict) and isinstance(item.get("id"), str)
            ]
            ids = [entry["id"] for entry in named]
            usable = [
                model_id.isprintable() and not holds_key(client.endpoint, model_id)
                for model_id in ids
            ]
            return Listing(dict(compress(zip(ids, named, strict=True), usable)))
    return Listing({}, failure)


def _base_paths(client: Client) -> list[str]:
    """List the paths under which the API may be, in the order in which to try them."""
    given = client.base_path
    paths = [given, given.removesuffix("/v1") if given.endswith("/v1") else given + "/v1"]
    if ends_in_api(client.endpoint.base_url) and client.dialect.is_under_v1:
        # That is Open WebUI's base, and OpenRouter's without /v1. Ollama's routes are there too.
        return [f"{client.root_path}/api", f"{client.root_path}/api/v1", *paths]
    return paths


async def unlisted_model(client: Client) -> set[str]:
    """Return the model named at /info, if any. TEI has no list, and names its one model there."""
    name = (await _metadata(client, "/info")).get("model_id")
    return {client.scrubber.text(PurePosixPath(name).name)[:80]} if isinstance(name, str) else set()


def choose_model(
    listing: Listing, asked: str | None, suggested: set[str], model_option: str
) -> str:
    """Return the model that was asked for, else a suggested one that is served, else the only one.

    If there is no single choice, raise an error that tells the user to set `model_option`.
    """
    if asked:
        return asked
    served = {name for name in suggested if listing.find(name) or not listing.models}
    for candidates in (served, set(listing.models)):
        if len(candidates) == 1:
            return candidates.pop()
    if listing.models:
        raise InputError(
            f"The server has several models: {listing.describe()}. Choose one with {model_option}."
        )
    why = f" ({listing.failure.described})" if listing.failure else ""
    raise EndpointError(
        f"The server lists no models{why}. Check that the URL is right and that a"
        f" model is loaded, or name one with {model_option}."
    )


async def identify(client: Client, listing: Listing, model: str) -> Server:
    """Work out which engine the server is, and collect its facts, such as version and slots."""
    entry = listing.find(model)
    server = Server(model_listed=entry is not None if listing.models else None)
    if entry is None and len(listing.models) == 1:
        entry = next(iter(listing.models.values()))
    entry = entry or {}
    _store_facts(server, client, **facts_of_listed_model(entry))
    owner = next(
        (known for known in ENGINES if known.owned_by and known.owned_by == entry.get("owned_by")),
        None,
    )
    for engine in [owner] if owner else [known for known in ENGINES if known.signature]:
        facts = await _metadata(client, engine.metadata_path)
        if owner or engine.signature in facts:
            await _describe(server, client, engine, facts, model)
            break
    return server


async def unsteady_facts(client: Client, server: Server, model: str) -> list[str]:
    """Name the server's facts that change when asked again, as with replicas behind one address.

    Each route is asked several times in a row, so that a balancer's turns cannot hide a replica.
    """
    engine = engine_named(server.engine)
    readings: list[Json] = []
    for _ in range(_STEADINESS_REQUESTS if server.model_listed is not None else 0):
        if (listing := await list_models(client)).models:
            entry = listing.find(model) or next(iter(listing.models.values()))
            readings.append(facts_of_listed_model(entry))
    for _ in range(_STEADINESS_REQUESTS if engine and engine.metadata_path else 0):
        assert engine
        if facts := await _metadata(client, engine.metadata_path):
            readings.append(
                {
                    fact: _value_at(facts, tuple(path.split(".")))
                    for fact, path in engine.metadata.items()
                }
            )
    seen = {(name, repr(value)) for reading in readings for name, value in reading.items()}
    return sorted(name for name, count in Counter(name for name, _ in seen).items() if count > 1)


async def add_loaded_context(client: Client, server: Server, model: str) -> None:
    """Record Ollama's context, which it tells only of a loaded model, and where that is set."""
    if server.engine != OLLAMA:
        return
    for entry in _as_list((await _metadata(client, "/api/ps")).get("models")):
        if _value_at(entry, ("name",)) in spellings_of_model(model):
            _store_facts(server, client, context=_value_at(entry, ("context_length",)))
    shown = await client.fetch(
        client.root_path + "/api/show", {"model": model}, seconds=_METADATA_SECONDS
    )
    parameters = str(_value_at(shown, ("parameters",)))
    server.is_context_the_models = bool(re.search(r"^num_ctx\s", parameters, re.MULTILINE))


async def preemptions(client: Client, server: Server) -> int | None:
    """Return the engine's own count of preempted requests so far, or None if it has none."""
    engine = engine_named(server.engine)
    if not (engine and engine.preemption_counter):
        return None
    text = await client.fetch_text(client.root_path + "/metrics", seconds=_METADATA_SECONDS)
    line = rf"^{engine.preemption_counter}(?:_total)?(?:\{{.*\}})? (\d{{1,15}})(?:\.0+)?$"
    counts = re.findall(line, text, re.MULTILINE) if isinstance(text, str) else []
    return sum(map(int, counts)) if counts else None


def unusable(failure: Failure, client: Client, listing: Listing | None = None) -> EndpointError:
    """Return an error with the cause and the remedy of a failure that leaves nothing to measure."""
    cause, status = failure.described, failure.status or 0
    if failure.reason == "connect":
        remedy = "Check that it is running, and that the URL and any proxy variable are right."
        if "certificate" in cause:
            remedy = f"Give its certificate authority with {option('ca_bundle')}."
        elif "TLS" in cause:
            remedy = "If the server speaks plain HTTP, start the URL with http://."
        return EndpointError(f"Cannot connect to the server: {cause}. {remedy}")
    if status in (401, 403):
        variable = client.endpoint.api_key_env
        sent = "the key" if client.endpoint.api_key() else "a request without a key"
        if variable == DEFAULT_KEY_VARIABLE:
            remedy = f"Set {variable} to a valid key, or name another with {option('api_key_env')}."
        else:
            options = cli_or_python("--api-key-env or --compare-api-key-env", "`api_key_env`")
            remedy = f"Name a variable that holds a valid key, with {options}."
        return EndpointError(f"The server refused {sent} ({cause}). {remedy}")
    if status == 404 and "model" not in cause.lower():
        remedy = f"Check the URL and {option('api')}."
    elif (
        listing
        and listing.models
        and not listing.find(client.endpoint.model or next(iter(listing.models)))
    ):
        remedy = f"Choose one of its models with {option('model')}: {listing.describe()}."
    elif failure.retry_after is not None:
        remedy = f"It asks for a wait of {failure.retry_after:,.0f} s. Try again after that."
    elif status == 429:
        remedy = f"Wait, check the quota, or pace the run with {option('max_rps')}."
    elif 300 <= status < 400 or failure.reason == "malformed":
        remedy = (
            f"Check {option('api')}, and that the URL is the API's own: no redirect is followed."
        )
    elif failure.reason == "timeout":
        remedy = "Check that the model has loaded, or raise that timeout."
    else:
        is_near = client.endpoint.is_loopback or client.endpoint.is_private
        log = " and the server's log" if is_near else ""
        dry_run = cli_or_python("--dry-run", "plan()")
        remedy = f"Check {option('model')}{log}; {dry_run} shows the request."
    return EndpointError(f"The server did not answer a trial request ({cause}). {remedy}")


async def _describe(
    server: Server, client: Client, engine: Engine, facts: Json, model: str
) -> None:
    """Record on `server` the engine's name, and the allowlisted facts from its own routes."""
    server.engine = engine.name
    for ours, theirs in engine.metadata.items():
        _store_facts(server, client, **{ours: _value_at(facts, tuple(theirs.split(".")))})
    if engine.name == LLAMA_CPP:
        slots = await client.fetch(client.root_path + "/slots", seconds=_METADATA_SECONDS)
        speculates = _value_at(next(iter(_as_list(slots)), None), ("speculative",))
        server.speculates = speculates if isinstance(speculates, bool) else None
    if engine.model_list is None:
        return
    for entry in _as_list((await _metadata(client, engine.model_list.path)).get("models")):
        if _value_at(entry, ("name",)) in spellings_of_model(model):
            paths = engine.model_list.facts
            _store_facts(
                server, client, **{ours: _value_at(entry, keys) for ours, keys in paths.items()}
            )


def _value_at(value: Any, keys: tuple[str, ...]) -> Any:
    """Follow the keys into nested objects, and return None if one is missing."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


async def _metadata(client: Client, path: str | None) -> Json:
    """Fetch the JSON object at one of the engine's own routes, or return {} if there is none."""
    answer = (
        await client.fetch(client.root_path + path, seconds=_METADATA_SECONDS) if path else None
    )
    return answer if isinstance(answer, dict) else {}


def _store_facts(server: Server, client: Client, **facts: Any) -> None:
    """Set each plausible fact on `server`. Text is scrubbed of secrets and cut short."""
    for name, value in facts.items():
        if name in ("slots", "context", "max_items"):
            if isinstance(value, int) and 0 < value < 2**62:
                setattr(server, name, value)
        elif name == "repeat_penalty":
            if isinstance(value, int | float) and 0 < value < 100 and value != 1:
                server.repeat_penalty = round(value, 4)
        elif isinstance(value, str) and value:
            setattr(server, name, client.scrubber.text(value)[:80])


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []

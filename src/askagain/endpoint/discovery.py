"""Asking a server what it serves and what it is. Only allowlisted facts are kept."""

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
    Engine,
    engine_named,
    facts_of_listed_model,
    spellings_of_model,
)
from askagain.errors import EndpointError, InputError
from askagain.option_names import either, option
from askagain.schema.base import Json
from askagain.schema.response import Failure
from askagain.schema.run import Server

_METADATA_SECONDS = 10
_READINGS = 4


@dataclass(frozen=True)
class Listing:
    """The server's models by name; empty where it does not say."""

    models: dict[str, Json]
    failure: Failure | None = None

    def find(self, name: str) -> Json | None:
        for spelling in spellings_of_model(name):
            if spelling in self.models:
                return self.models[spelling]
        aliased = (m for m in self.models.values() if name in _list(m.get("aliases")))
        return next(aliased, None)

    def describe(self) -> str:
        more = f" and {len(self.models) - 20} more" if len(self.models) > 20 else ""
        return ", ".join(name[:100] for name in list(self.models)[:20]) + more


async def list_models(client: Client) -> Listing:
    """Also settles whether the routes are under `/v1`."""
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
        elif entries := _list(answer.get("data") if isinstance(answer, dict) else answer):
            client.base_path = path
            named = [e for e in entries if isinstance(e, dict) and isinstance(e.get("id"), str)]
            ids = [entry["id"] for entry in named]
            usable = [each.isprintable() and not holds_key(client.endpoint, each) for each in ids]
            return Listing(dict(compress(zip(ids, named, strict=True), usable)))
    return Listing({}, failure)


def _base_paths(client: Client) -> list[str]:
    given = client.base_path
    paths = [given, given.removesuffix("/v1") if given.endswith("/v1") else given + "/v1"]
    if ends_in_api(client.endpoint.base_url) and client.dialect.is_under_v1:
        # That is Open WebUI's base, and OpenRouter's less /v1. Ollama's own routes are there too.
        return [f"{client.root_path}/api", f"{client.root_path}/api/v1", *paths]
    return paths


async def unlisted_model(client: Client) -> set[str]:
    """TEI has no list, and names its one model at /info."""
    name = (await _metadata(client, "/info")).get("model_id")
    return {client.scrubber.text(PurePosixPath(name).name)[:80]} if isinstance(name, str) else set()


def choose_model(listing: Listing, asked: str | None, suggested: set[str], its_option: str) -> str:
    """The model that was asked for, else a suggested one that is served, else the only one."""
    if asked:
        return asked
    served = {name for name in suggested if listing.find(name) or not listing.models}
    for candidates in (served, set(listing.models)):
        if len(candidates) == 1:
            return candidates.pop()
    if listing.models:
        raise InputError(
            f"The server has several models: {listing.describe()}. Choose one with {its_option}."
        )
    why = f" ({listing.failure.described})" if listing.failure else ""
    raise EndpointError(
        f"The server lists no models{why}. Check that the URL is right and that a"
        f" model is loaded, or name one with {its_option}."
    )


async def identify(client: Client, listing: Listing, model: str) -> Server:
    entry = listing.find(model)
    server = Server(model_listed=entry is not None if listing.models else None)
    if entry is None and len(listing.models) == 1:
        entry = next(iter(listing.models.values()))
    entry = entry or {}
    _keep(server, client, **facts_of_listed_model(entry))
    owner = next((e for e in ENGINES if e.owned_by and e.owned_by == entry.get("owned_by")), None)
    for engine in [owner] if owner else [e for e in ENGINES if e.signature]:
        facts = await _metadata(client, engine.metadata_path)
        if owner or engine.signature in facts:
            await _describe(server, client, engine, facts, model)
            break
    return server


async def unsteady_facts(client: Client, server: Server, model: str) -> list[str]:
    """Those that come otherwise when asked again, as from replicas behind one address.

    Each route is asked several times in a row, so that a balancer's turns cannot hide one.
    """
    engine = engine_named(server.engine)
    readings: list[Json] = []
    for _ in range(_READINGS if server.model_listed is not None else 0):
        if (listing := await list_models(client)).models:
            entry = listing.find(model) or next(iter(listing.models.values()))
            readings.append(facts_of_listed_model(entry))
    for _ in range(_READINGS if engine and engine.metadata_path else 0):
        assert engine
        if facts := await _metadata(client, engine.metadata_path):
            readings.append(
                {k: _at(facts, tuple(v.split("."))) for k, v in engine.metadata.items()}
            )
    seen = {(name, repr(value)) for each in readings for name, value in each.items()}
    return sorted(name for name, count in Counter(name for name, _ in seen).items() if count > 1)


async def preemptions(client: Client, server: Server) -> int | None:
    """So far, by the engine's own counter."""
    engine = engine_named(server.engine)
    if not (engine and engine.preemption_counter):
        return None
    text = await client.fetch_text(client.root_path + "/metrics", seconds=_METADATA_SECONDS)
    line = rf"^{engine.preemption_counter}(?:_total)?(?:\{{.*\}})? (\d{{1,15}})(?:\.0+)?$"
    counts = re.findall(line, text, re.MULTILINE) if isinstance(text, str) else []
    return sum(map(int, counts)) if counts else None


def unusable(failure: Failure, client: Client, listing: Listing | None = None) -> EndpointError:
    """The cause and the remedy for a failure that leaves nothing to measure."""
    said, status = failure.described, failure.status or 0
    if failure.reason == "connect":
        remedy = "Check that it is running, and that the URL and any proxy variable are right."
        if "certificate" in said:
            remedy = f"Give its certificate authority with {option('ca_bundle')}."
        elif "TLS" in said:
            remedy = "If the server speaks plain HTTP, start the URL with http://."
        return EndpointError(f"Cannot connect to the server: {said}. {remedy}")
    if status in (401, 403):
        variable = client.endpoint.api_key_env
        sent = "the key" if client.endpoint.api_key() else "a request without a key"
        if variable == DEFAULT_KEY_VARIABLE:
            remedy = f"Set {variable} to a valid key, or name another with {option('api_key_env')}."
        else:
            options = either("--api-key-env or --compare-api-key-env", "`api_key_env`")
            remedy = f"Name a variable that holds a valid key, with {options}."
        return EndpointError(f"The server refused {sent} ({said}). {remedy}")
    if status == 404 and "model" not in said.lower():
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
        remedy = (
            f"Check {option('model')} and the server's log; {either('--dry-run', 'plan()')}"
            " shows the request."
        )
    return EndpointError(f"The server did not answer a trial request ({said}). {remedy}")


async def _describe(
    server: Server, client: Client, engine: Engine, facts: Json, model: str
) -> None:
    server.engine = engine.name
    for ours, theirs in engine.metadata.items():
        _keep(server, client, **{ours: _at(facts, tuple(theirs.split(".")))})
    if engine.model_list is None:
        return
    for entry in _list((await _metadata(client, engine.model_list.path)).get("models")):
        if _at(entry, ("name",)) in spellings_of_model(model):
            paths = engine.model_list.facts
            _keep(server, client, **{ours: _at(entry, keys) for ours, keys in paths.items()})


def _at(value: Any, keys: tuple[str, ...]) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


async def _metadata(client: Client, path: str | None) -> Json:
    answer = (
        await client.fetch(client.root_path + path, seconds=_METADATA_SECONDS) if path else None
    )
    return answer if isinstance(answer, dict) else {}


def _keep(server: Server, client: Client, **facts: Any) -> None:
    for name, value in facts.items():
        if name in ("slots", "context", "max_items"):
            if isinstance(value, int) and 0 < value < 2**62:
                setattr(server, name, value)
        elif name == "repeat_penalty":
            if isinstance(value, int | float) and 0 < value < 100 and value != 1:
                server.repeat_penalty = round(value, 4)
        elif isinstance(value, str) and value:
            setattr(server, name, client.scrubber.text(value)[:80])


def _list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []

from typing import get_args

import pytest

from askagain import Response, Run
from askagain.schema.base import Model
from askagain.schema.privacy import FIELDS, fields_to_scrub, shared_fields
from askagain.secrecy.scrubber import Scrubber
from askagain.store.redaction import redacted
from tests.support.runs import make_run, steady


def models_in(annotation, within=()):
    if isinstance(annotation, type) and issubclass(annotation, Model):
        fields = () if annotation in within else annotation.model_fields.values()
        inner = (models_in(field.annotation, (*within, annotation)) for field in fields)
        return {annotation}.union(*inner)
    return set().union(*(models_in(each, within) for each in get_args(annotation)))


@pytest.mark.parametrize("model", sorted(models_in(Run), key=str), ids=lambda m: m.__name__)
def test_every_stored_field_is_classified_once(model):
    assert sorted(" ".join(FIELDS[model]).split()) == sorted(model.model_fields)


@pytest.mark.parametrize("model", FIELDS, ids=lambda model: model.__name__)
def test_no_model_hides_in_a_field_that_is_kept_as_it_is(model):
    for name in f"{FIELDS[model].plain} {FIELDS[model].metadata}".split():
        assert models_in(model.model_fields[name].annotation) == set()


class Extended(Response):
    unclassified: dict[str, list[str]] = {}  # noqa: RUF012


@pytest.fixture
def extended(monkeypatch):
    monkeypatch.setitem(FIELDS, Extended, FIELDS[Response])
    yield Extended(arm="main", prompt_id="p0", unclassified={"echo": ["sk-0123456789"]})
    shared_fields.cache_clear()
    fields_to_scrub.cache_clear()


def test_a_new_field_is_scrubbed_of_keys(extended, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-0123456789")
    Scrubber.of_environment().clean(extended)
    assert extended.unclassified == {"echo": ["[hidden $ASKAGAIN_OPENAI_API_KEY]"]}


def test_a_new_field_is_dropped_by_redaction(extended):
    run = make_run(steady(1))
    run.responses[0] = extended
    assert redacted(run).responses[0].unclassified == {}

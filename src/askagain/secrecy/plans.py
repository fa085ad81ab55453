"""Hide the secrets in prompts and settings before they are stored, or in a run that stored them."""

from typing import cast

from askagain.options import Settings
from askagain.schema.base import Json
from askagain.schema.plan import Prompt, PromptSet
from askagain.schema.run import Run
from askagain.secrecy.scrubber import Scrubber

_METHOD_OF_RELEASE_0_2 = 3


def hidden_inputs(
    prompts: PromptSet, given: Settings, scrubber: Scrubber
) -> tuple[PromptSet, Settings]:
    """Return copies of the prompts and the settings with their secrets hidden.

    Fields go first, so that a secret has the same name whatever is in the environment. A password
    that is a plain word stays in a prompt: it is there by chance, and a placeholder would give it
    away.
    """
    lists = {
        name: [_hidden_prompt(prompt, scrubber) for prompt in getattr(prompts, name)]
        for name in ("prompts", "suspects")
    }
    hidden, settings = prompts.model_copy(update=lists), _hidden_settings(dict(given), scrubber)
    scrubber.learn_environment(words_too=False)
    scrubber.clean(hidden)
    texts = {name: settings[name] for name in ("extra_body", "system", "label") if name in settings}
    return hidden, cast(Settings, settings | scrubber.value(texts))


def without_credentials(run: Run) -> Run:
    """Return a copy of the run, with the same digest, whose request fields hold no credentials.

    Release 0.2 stored the credentials in those fields.
    """
    if run.trace and run.figures and run.figures.method_version > _METHOD_OF_RELEASE_0_2:
        # Its requests share their turns, which a copy would write out again and again.
        return run.model_copy()
    scrubber = Scrubber()
    prompts = [_hidden_prompt(prompt, scrubber) for prompt in run.prompts]
    arms = [arm.model_copy(deep=True) for arm in run.arms]
    for arm in arms:
        arm.overrides = scrubber.fields(arm.overrides)
        for group in arm.requests:
            group.parameters = scrubber.fields(group.parameters)
    spec = run.spec and run.spec.model_copy(
        update={"settings": _hidden_settings(run.spec.settings, scrubber)}
    )
    return run.model_copy(update={"prompts": prompts, "arms": arms, "spec": spec})


def has_credentials(run: Run) -> bool:
    """Tell whether the run's prompts or arms hold credentials in the clear."""
    hidden = without_credentials(run)
    return (hidden.prompts, hidden.arms) != (run.prompts, run.arms)


def _hidden_prompt(prompt: Prompt, scrubber: Scrubber) -> Prompt:
    """Return a copy of the prompt with the credentials hidden in each form of its request."""
    copy = prompt.model_copy(update={"written": prompt.written and prompt.written.model_copy()})
    if copy.written and copy.written.body:
        copy.written.body = scrubber.fields(copy.written.body)
    for name in ("body", "neutral", "primer"):
        if body := getattr(prompt, name):
            setattr(copy, name, scrubber.fields(body))
    return copy


def _hidden_settings(settings: Json, scrubber: Scrubber) -> Json:
    """Return the settings with the credentials in `extra_body` hidden."""
    extra = settings.get("extra_body")
    return (
        settings | {"extra_body": scrubber.fields(extra)} if isinstance(extra, dict) else settings
    )

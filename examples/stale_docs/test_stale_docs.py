"""Can a model tell whether a document is out of date for a piece of code?

    pytest examples/stale_docs --askagain-base-url localhost:8080

The cases are model-written and their expected verdicts model-labelled.
"""

from typing import Annotated

import pytest
from pydantic import BaseModel, Field

DOCUMENT = "fetch(url) downloads a page. It tries at most 3 times, to spare a struggling server."

CODE = """\
def fetch(url):
    # Intent: spare a struggling server.
    for attempt in range(3):
        if page := download(url):
            return page
"""

# Bounded, so that a small model finishes its JSON before the token cap.
Reasons = Annotated[list[Annotated[str, Field(max_length=80)]], Field(min_length=1, max_length=2)]


class Omission(BaseModel):
    """Does the code have a parameter or a feature that the document omits?"""

    reasons: Reasons
    out_of_date: bool


class Contradiction(BaseModel):
    """Does the document state something that the code contradicts?"""

    reasons: Reasons
    out_of_date: bool


class MissedIntent(BaseModel):
    """Does a comment in the code state an intent that the document misses?"""

    reasons: Reasons
    out_of_date: bool


# For each criterion, a change to the code that offends against it.
CHANGES = {
    Omission: CODE.replace("(url)", "(url, proxy=None)", 1).replace(
        "download(url)", "download(url, proxy)"
    ),
    Contradiction: CODE.replace("range(3)", "range(10)"),
    MissedIntent: CODE.replace(
        "server.\n", "server.\n    # Intent: keep our metered data bill low.\n"
    ),
}


@pytest.mark.parametrize("code", ["unchanged", "changed"])
@pytest.mark.parametrize("criterion", CHANGES)
def test_the_judge(askagain, criterion, code):
    is_changed = code == "changed"
    prompt = (
        f"Document:\n{DOCUMENT}\n\nCode:\n{CHANGES[criterion] if is_changed else CODE}\n"
        f"{criterion.__doc__} Reply in JSON with short reasons, and set out_of_date to true if so."
    )
    sample = askagain(prompt, criterion, n=5, max_tokens=200)
    sample.assert_passes(lambda verdict: verdict.out_of_date == is_changed, at_least=4)

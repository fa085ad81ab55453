"""The request that was served just before."""

from askagain.diagnosis.factors.factor import Factor, Facts
from askagain.runner.twins import twin_words
from askagain.schema.batches import Setup


class Previous(Factor):
    code = "previous"
    title = "Request before"
    phrase = "with the request before"
    advice = "Send each request twice and keep the second answer, which follows only itself."
    needs_text = False

    def add(self, setup: Setup, facts: Facts) -> Setup | None:
        # What one request leaves for the next is usually in the cache, so that stays on.
        return setup.but(cache="asis", before=(*setup.before, "other"))

    def without(self, setup: Setup, facts: Facts) -> Setup:
        return setup.but(before=tuple(each for each in setup.before if each != "other"))

    def explained_by(self, facts: Facts) -> tuple[str, ...]:
        return ("cache",)

    def condition(self, setup: Setup) -> str:
        return f"straight after {twin_words(setup.twin) if setup.twin else 'another conversation'}"

    def labels(self, setup: Setup) -> tuple[str, str]:
        return "usual", "after"

"""The experiment that `tune` runs on each start of the server."""

from collections.abc import Collection

from askagain.diagnosis.detectors.restart import RESTART
from askagain.diagnosis.effort import DEFAULT_K
from askagain.diagnosis.planner import Planner, Steps
from askagain.diagnosis.prober import Prober
from askagain.diagnosis.recheck import FixCheck
from askagain.diagnosis.timing import own_traffic, send_timed
from askagain.options import Settings
from askagain.runner.settings import values_of
from askagain.schema.run import Run

_TIMED_TOKENS, _TIMED_ROUNDS = 128, 2


class Trial(FixCheck):
    """A check of one start: its idle answers, the traffic that showed each fault, and its speed."""

    def __init__(
        self, diagnosis: Run, given: Settings, codes: Collection[str], aimed_at: Collection[str]
    ) -> None:
        """Prepare to recheck the diagnosis's findings that have these `codes`.

        The trial ends early once all the findings in `aimed_at` have shown again.
        """
        super().__init__(diagnosis, given, None, None)
        self.earlier.claims = [claim for claim in self.earlier.claims if claim.code in codes]
        self.aimed_at = frozenset(aimed_at).intersection(
            claim.code for claim in self.earlier.claims
        )

    def examine(self, planner: Planner) -> Steps[None]:
        """Send no checks. The whole diagnosis of the settings that hold has them."""
        yield from ()

    def begin(self, prober: Prober) -> Steps[None]:
        """Repeat the diagnosis's idle requests, to see whether a restart changed their answers."""
        return RESTART.ask_again(prober, self.before)

    def time(self, prober: Prober) -> Steps[None]:
        """Time traffic that is the same for every setting, and longer than a diagnosis affords."""
        before = self.before
        k = min(
            [DEFAULT_K, before.evidence.run.server.slots or DEFAULT_K, *values_of(self.given, "k")]
        )
        cap = before.evidence.run.arm("reference").cap
        can_stream = before.run.can_stream
        cap = min(cap, _TIMED_TOKENS) if isinstance(cap, int) else _TIMED_TOKENS
        setup, prompts = own_traffic(prober.planner.prompts, k, cap, can_stream=can_stream)
        yield from send_timed(prober, setup, prompts * _TIMED_ROUNDS)

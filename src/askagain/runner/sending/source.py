"""What one turn of an arm has to send: measured requests in their order, and filler."""

from askagain.endpoint.client import THRIFTY_FROM_K
from askagain.runner.filler import filler_body, filler_cap, most_filler
from askagain.runner.order import Repeat, RequestQueue, Wanted
from askagain.runner.requests import dialect_of, with_fresh_salt
from askagain.runner.volley_bodies import with_seed_raised
from askagain.schema.base import Json
from askagain.schema.plan import Arm
from askagain.schema.run import Run


class Source:
    def __init__(self, run: Run, arm: Arm, wanted: Wanted) -> None:
        self.k = arm.k or 1
        self.is_burst = arm.mode == "burst"
        self.is_crowded = self.k >= THRIFTY_FROM_K
        self.order = RequestQueue(arm, wanted, run.shuffle_seed or 0)
        self.prompts = len(wanted)
        self.filler_cap = filler_cap(arm)
        self.most_filler = most_filler(arm, len(wanted), max(map(len, wanted.values()), default=0))
        self.arm, self._dialect = arm, dialect_of(run)
        self._prompts = {prompt.id: prompt for prompt in run.prompts_of(arm)}
        self._parameters = {
            prompt_id: group.parameters
            for group in arm.requests
            for prompt_id in group.prompts or self._prompts
        }

    def body(self, repeat: Repeat) -> Json:
        parameters = with_fresh_salt(self._parameters[repeat.prompt_id])
        if self.arm.vary_seed:
            parameters = with_seed_raised(self._dialect, parameters, repeat.number)
        return self._dialect.request(self._prompts[repeat.prompt_id], parameters)

    def filler(self, number: int) -> Json:
        return filler_body(self.arm, self._dialect, number)

    def probe(self, number: int) -> Json:
        """Filler of full length, to learn whether the server still answers."""
        return filler_body(self.arm, self._dialect, number, self.filler_cap)

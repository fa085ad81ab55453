"""Mechanisms from public bug reports, planted in the simulator, each with its right result."""

from dataclasses import dataclass, field
from unittest import mock

import askagain
from askagain.simulator import Behaviour
from askagain.simulator.server import MODEL
from tests.support.clock import simulated

IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,iVBORw0KGgo="}}
# In the simulator's count, that is over one cache block and under two.
ONE_BLOCK = (
    "Say which of these trees keep their leaves in winter: oak, holly, birch, yew, ash, pine."
)
RULES = "\n".join(
    f"Rule {number}: item {number} ships in {number % 5} days." for number in range(30)
)
TEXTS = ["Boots carry a one year warranty.", "How do I return a tent?", "Shipping is free."]
TOOL = {
    "type": "function",
    "function": {
        "name": "find_fruit",
        "parameters": {"type": "object", "properties": {"name": {"type": "string"}}},
    },
}


def request(content="Name three fruits.", **fields):
    """A reporter's own request. A field set to None is left out."""
    body = {"model": MODEL, "temperature": 0, "max_tokens": 40} | fields
    body["messages"] = [{"role": "user", "content": content}]
    return [{key: value for key, value in body.items() if value is not None}]


@dataclass(frozen=True)
class Mechanism:
    report: str
    plant: str
    found: str
    """The codes that must be found, and no others."""
    kind: str | None
    prompts: list | None = None
    behaviour: dict = field(default_factory=dict)
    settings: dict = field(default_factory=dict)
    layer: str | None = None
    """Where it must be said to arise."""

    def planted(self, seed=0):
        usual = {"seconds": 0.03, "chunks": 2, "seed": seed}
        return Behaviour(self.plant.split(), **usual | self.behaviour)

    def diagnose(self, seed=0, **settings):
        """The run, and the simulator's log."""
        how = self.settings | settings | {"shuffle_seed": seed}
        with mock.patch("askagain.diagnosis.experiment.new_nonce", lambda: str(seed)):
            return simulated(
                self.planted(seed), lambda url: askagain.diagnose_async(url, self.prompts, **how)
            )

    def result(self, report):
        found = {each.code for each in report.findings if each.status == "found"}
        return found, report.symptom.kind, self.layer and report.symptom.layer

    @property
    def right_result(self):
        return set(self.found.split()), self.kind, self.layer


MECHANISMS = {
    "one block": Mechanism(
        "sglang#22819", "block", "cache load", "corruption", request(ONE_BLOCK * 2, logprobs=True)
    ),
    "one block, shorter prompt": Mechanism(
        "sglang#22819", "block", "prefix load", "corruption", request()
    ),
    "a fault that repeats": Mechanism(
        "NVIDIA-NeMo/RL#2141", "generation", "generation", "corruption"
    ),
    "rare corruption": Mechanism(
        "vllm#53257",
        "corruption",
        "load",
        "corruption",
        request(),
        {"flip": 0.02, "load_from": 24},
        {"thorough": True},
    ),
    "leak under load": Mechanism(
        "mlx-lm#965", "leak", "load", "leak", request(), {"load_from": 16}
    ),
    "leak on one slot": Mechanism(
        "llama.cpp#28056",
        "previous queued",
        "previous queued",
        "leak",
        request([{"type": "text", "text": "Describe this picture."}, IMAGE], seed=1),
    ),
    "schema neighbour": Mechanism(
        "vllm-gaudi#1200", "schema", "neighbours", "corruption", request()
    ),
    "long prompt": Mechanism(
        "vllm#54521", "length", "length", "rounding", request("A log line. " * 2000 + "Sum up.")
    ),
    "logprobs": Mechanism(
        "ollama#18163",
        "logprobs",
        "logprobs",
        "rounding",
        request(logprobs=True, max_tokens=200),
        {"tokens": 180},
    ),
    "no temperature": Mechanism(
        "ollama#17744", "", "sampling", "sampling", request(temperature=None)
    ),
    "first call": Mechanism("ollama#16197", "first", "first", "unknown", request()),
    "hosted": Mechanism("openai-python#708", "alone", "alone", "rounding", request(seed=7)),
    "unseeded neighbours": Mechanism(
        "vllm#51226", "unseeded", "neighbours", "sampling", request(temperature=0.8, seed=7)
    ),
    "zero taken as unset": Mechanism("ollama#586", "zero_unset", "sampling", "sampling", request()),
    "seed ignored": Mechanism("llama.cpp#7381", "seed_ignored", "seed_ignored", None),
    "temperature ignored": Mechanism(
        "ollama#5044", "temperature_ignored", "temperature_ignored", None
    ),
    "cache": Mechanism("ollama#5321", "cache", "cache", "rounding"),
    "prefix": Mechanism("sglang's own test", "prefix", "prefix", "rounding"),
    "load": Mechanism("llama.cpp#7052", "load", "load", "rounding"),
    "load and cache": Mechanism("llama.cpp#7052", "load cache", "load cache", "rounding"),
    "jitter": Mechanism("vllm#4112", "jitter", "load alone", "rounding"),
    "load from 44": Mechanism(
        "vllm#51187", "load", "load", "rounding", request(), {"load_from": 44}, {"k": 64}
    ),
    "stream": Mechanism("vllm#47137", "stream", "stream", "unknown"),
    "backends": Mechanism("eval-dev-quality#286", "backends", "backends", "mismatch"),
    "replayed": Mechanism("promptfoo#5847", "replayed", "replayed", None),
    "a twin's adapter": Mechanism(
        "llama.cpp#26207",
        "twin",
        "previous",
        "corruption",
        request(lora=[{"id": 0, "scale": 1.0}]) + request(lora=[{"id": 0, "scale": 0.0}]),
    ),
    "a twin's text reused": Mechanism(
        "llama.cpp, --cache-reuse", "reuse queued", "previous queued", "unknown", request(RULES)
    ),
    "a setting that stays": Mechanism(
        "ik_llama.cpp#2451",
        "sticky",
        "lasting",
        "mismatch",
        request() + request("Name three birds.", ignore_eos=True),
    ),
    "weights swapped": Mechanism(
        "llama.cpp, reloaded", "swap", "lasting", "mismatch", behaviour={"state_every": 40}
    ),
    "dropped tool call": Mechanism(
        "vllm#48020",
        "parser",
        "stream load",
        "corruption",
        request(stream=True, tools=[TOOL]),
        layer="parser",
    ),
    "preempted seed": Mechanism(
        "vllm#19940",
        "preempt",
        "load",
        "corruption",
        request(temperature=0.8, seed=7),
        layer="sampler",
    ),
    "rubbish after waking": Mechanism("vllm#16234", "woken", "cache", "corruption", request()),
    "equal prompts in a list": Mechanism(
        "TensorRT-LLM#1879",
        "rows",
        "rows",
        "rounding",
        [{"model": MODEL, "prompt": ["A history of lighthouses:"] * 4, "temperature": 0}],
    ),
    "several choices": Mechanism("vllm's own test", "rows", "rows", "rounding", request(n=4)),
    "embedding in a list": Mechanism(
        "llama.cpp#26282", "wrong_rows", "rows", "corruption", [{"model": MODEL, "input": TEXTS}]
    ),
    "nameless replicas": Mechanism(
        "llama.cpp, two weights", "replicas", "backends", "mismatch", layer="deployment"
    ),
}

NULLS = {
    "clean": Mechanism("", "", "", None),
    "noisy, 5%": Mechanism("", "alone", "", None, behaviour={"flip": 0.05}),
    "noisy, 30%": Mechanism("", "alone", "", None),
    "noisy, 30%, one request, no logprobs": Mechanism(
        "", "alone", "", None, request(), settings={"logprobs": False}
    ),
    "jittery": Mechanism("", "jitter", "", None, behaviour={"load_from": 10_000}),
    **{
        f"drifting every {every}": Mechanism(
            "", "drift", "", None, behaviour={"state_every": every, "flip": 0.5}
        )
        for every in (5, 20, 100)
    },
}
"""Servers on which no factor acts. `alone` is true of all but the first."""

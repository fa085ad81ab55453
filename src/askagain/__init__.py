"""Measure how often an LLM endpoint answers identical requests differently.

Names are imported on first use, so that `askagain --help` and the pytest plugin start quickly.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from askagain.errors import AskagainError, EndpointError, InputError
from askagain.version import __version__

if TYPE_CHECKING:
    from askagain.api.analysing import analyse, compare, verify, write_report
    from askagain.api.gating import check, pin
    from askagain.api.importing import import_responses
    from askagain.api.live_gating import (
        check_endpoint,
        check_endpoint_async,
        pin_endpoint,
        pin_endpoint_async,
    )
    from askagain.api.repeating import repeat, repeat_async
    from askagain.api.running import (
        diagnose,
        diagnose_async,
        measure,
        measure_async,
        measure_both,
        measure_both_async,
        plan,
    )
    from askagain.api.several_servers import measure_alike, measure_alike_async
    from askagain.api.storing import load, redact, save
    from askagain.api.tracing import trace, trace_async
    from askagain.endpoint.target import Endpoint
    from askagain.options import Settings
    from askagain.prompts.loading import load_prompts
    from askagain.runner.cost import Cost
    from askagain.runner.events import (
        Confirmed,
        Event,
        Finished,
        Planned,
        ProgramFailed,
        Progress,
    )
    from askagain.schema.baseline import Baseline, CheckResult, Gate, Verification
    from askagain.schema.comparisons import ChangedAnswer, Comparison
    from askagain.schema.findings import Finding
    from askagain.schema.plan import Arm, Prompt, PromptSet
    from askagain.schema.rates import ArmReport, LevelReport
    from askagain.schema.report import Report, RunWarning
    from askagain.schema.response import Response, ToolCall
    from askagain.schema.run import Run

_HOMES = {
    "api.several_servers": "measure_alike measure_alike_async",
    "api.live_gating": "check_endpoint check_endpoint_async pin_endpoint pin_endpoint_async",
    "schema.comparisons": "ChangedAnswer Comparison",
    "api.analysing": "analyse compare verify write_report",
    "api.importing": "import_responses",
    "api.repeating": "repeat repeat_async",
    "api.tracing": "trace trace_async",
    "api.gating": "check pin",
    "api.running": (
        "diagnose diagnose_async measure measure_async measure_both measure_both_async plan"
    ),
    "api.storing": "load redact save",
    "endpoint.target": "Endpoint",
    "runner.cost": "Cost",
    "runner.events": "Confirmed Event Finished Planned ProgramFailed Progress",
    "options": "Settings",
    "prompts.loading": "load_prompts",
    "schema.plan": "Arm Prompt PromptSet",
    "schema.rates": "ArmReport LevelReport",
    "schema.baseline": "Baseline CheckResult Gate Verification",
    "schema.findings": "Finding",
    "schema.report": "Report RunWarning",
    "schema.response": "Response ToolCall",
    "schema.run": "Run",
}

__all__ = [
    "Arm",
    "ArmReport",
    "AskagainError",
    "Baseline",
    "ChangedAnswer",
    "CheckResult",
    "Comparison",
    "Confirmed",
    "Cost",
    "Endpoint",
    "EndpointError",
    "Event",
    "Finding",
    "Finished",
    "Gate",
    "InputError",
    "LevelReport",
    "Planned",
    "ProgramFailed",
    "Progress",
    "Prompt",
    "PromptSet",
    "Report",
    "Response",
    "Run",
    "RunWarning",
    "Settings",
    "ToolCall",
    "Verification",
    "__version__",
    "analyse",
    "check",
    "check_endpoint",
    "check_endpoint_async",
    "compare",
    "diagnose",
    "diagnose_async",
    "import_responses",
    "load",
    "load_prompts",
    "measure",
    "measure_alike",
    "measure_alike_async",
    "measure_async",
    "measure_both",
    "measure_both_async",
    "pin",
    "pin_endpoint",
    "pin_endpoint_async",
    "plan",
    "redact",
    "repeat",
    "repeat_async",
    "save",
    "trace",
    "trace_async",
    "verify",
    "write_report",
]


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names.split():
            return getattr(import_module(f"askagain.{home}"), name)
    raise AttributeError(f"module 'askagain' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__

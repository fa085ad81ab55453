"""What a request's parameters allow its answers to do."""

from askagain.engines.catalogue import engine_named
from askagain.engines.request_fields import PENALTIES
from askagain.schema.base import Json
from askagain.schema.run import Run


def samples(parameters: Json) -> bool:
    temperature = parameters.get("temperature")
    return isinstance(temperature, int | float) and temperature > 0


def has_penalty(run: Run, parameters: Json) -> bool:
    engine = engine_named(run.server.engine)
    is_set = any(parameters.get(name) not in (None, off) for name, off in PENALTIES.items())
    return is_set or bool(engine and engine.penalises_by_default)

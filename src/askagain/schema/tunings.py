"""What a report says of the settings that were tried on a server."""

from typing import Literal

from pydantic import Field

from askagain.schema.base import Model


class TuningRow(Model):
    settings: str = Field(description="Empty: the command as given.")
    verdict: Literal["fixed", "partly", "not_fixed", "undecided", "not_started"]
    throughput_ratio: float | None = Field(None, description="Over that of the command as given.")
    first_token_ratio: float | None = None
    mended: list[str] = Field([], description="The findings that did not show again.")
    new: list[str] = Field([], description="What a whole diagnosis found under it.")
    starts: int = Field(description="On how many it was tried.")
    detail: str = Field("", description="The last line of its log, or why nothing was decided.")


class TuningReport(Model):
    best: str | None = Field(description="The settings that held on two starts. Null: none did.")
    command: list[str] | None = Field(None, description="With those, less its keys and folders.")
    rows: list[TuningRow] = Field(description="The first is the command as given.")
    codes: list[str] = Field(description="The findings that a launch setting could bear on.")
    noise: float = Field(description="A ratio of throughputs within this factor of 1 is none.")
    first_token_noise: float
    is_finished: bool

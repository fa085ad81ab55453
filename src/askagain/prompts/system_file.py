"""Reading the system message from the file that the `system_file` setting names."""

from askagain.errors import InputError
from askagain.files.text import read_source, with_plain_breaks
from askagain.option_names import option
from askagain.options import Settings
from askagain.schema.plan import PromptSet


def with_system_file(prompts: PromptSet, settings: Settings) -> tuple[PromptSet, Settings]:
    """Return the prompts and the settings, with the system file's text set as `system`.

    The prompts gain a note if the file's encoding was guessed. Without a system file, both are
    returned unchanged.
    """
    if "system_file" not in settings:
        return prompts, settings
    if "system" in settings:
        raise InputError(
            f"{option('system')} and {option('system_file')} each give the system message. Use one."
        )
    source = read_source(settings["system_file"])
    # Editors end a file with a line break.
    text = with_plain_breaks(source.text).rstrip("\n")
    if not text.strip():
        raise InputError(f"{source.name} holds no system message. Write one in it.")
    if source.guessed_encoding:
        note = f"The system file is not UTF-8 and was read as {source.guessed_encoding}."
        prompts = prompts.model_copy(update={"notes": [*prompts.notes, note]})
    return prompts, settings | {"system": text}

"""A server's command line: changed by a setting, made ready to run, and made fit to be shown."""

import os
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise, takewhile
from pathlib import PurePath

from askagain.engines.settings import Setting, plain_flag
from askagain.errors import InputError
from askagain.option_names import option
from askagain.secrecy.command_lines import FLAG, scrubber_for, without_secrets

PORT = "{port}"

_VARIABLE = re.compile(r"[A-Za-z_]\w*=")
_CONTAINERS = ("docker", "podman", "nerdctl")
_SHELLS = ("sh", "bash", "zsh", "dash")
_SERVERS = "llama-server vllm ollama text-generation-launcher text-embeddings-router".split()
_SWITCH = re.compile(
    r"-[ditP]+$|--(publish-all|rm|init|privileged|read-only|interactive|tty|detach)$"
)
_FOLDERS = re.compile(
    r"""(?<![\w./-])(?!//)(?:~|\.{1,2}|[A-Za-z]:)?[/\\](?:[^\s:=,"'/\\]+[/\\])*"""
)
_FILE_TYPES = (".gguf", ".safetensors", ".bin", ".jinja", ".json", ".yaml", ".txt")
_LOOPBACK = "127.0.0.1"
_EVERY_INTERFACE = re.compile(r"(?<![\d.])0\.0\.0\.0(?![\d.])|(?:^|=)\[?::\]?(?::|$)")
# These listen on every interface unless the flag beside them says otherwise.
_HOST_FLAGS = {
    r"vllm(\.entrypoints\..+|-openai.*)?|koboldcpp(\.py)?": "--host",
    r"text-generation-(launcher|inference.*)|text-embeddings-(router|inference.*)": "--hostname",
}
_EXAMPLE = f"askagain tune -- llama-server -m model.gguf --port {PORT}"


@dataclass(frozen=True)
class Command:
    words: tuple[str, ...]
    """As after a shell's prompt: any NAME=value, the program, and its arguments."""

    @property
    def variables(self) -> list[str]:
        return list(takewhile(_VARIABLE.match, self.words))

    def check(self) -> None:
        arguments = self.words[len(self.variables) :]
        if not arguments or not any(PORT in word for word in self.words):
            raise InputError(f"Give the server's command, with {PORT} for its port: {_EXAMPLE}")
        programs = [PurePath(word).name for word in arguments]
        is_scripted = any(
            name in _SHELLS and re.fullmatch("-[a-z]*c", flag) for name, flag in pairwise(programs)
        )
        if is_scripted or any(PORT in word and " " in word for word in arguments):
            raise InputError(
                "Settings cannot be added to a command line in quotes. Give it unquoted, or in a"
                ' script that passes "$@" on to the server.'
            )
        if not set(programs).isdisjoint(_CONTAINERS) and not self._run_at:
            raise InputError("Only a container that `run` starts can be stopped again. Use that.")
        if self._has_container_switch("d", "detach"):
            raise InputError("A detached container could not be stopped again. Leave -d out.")
        if self._has_container_switch("i", "interactive") and self._has_container_switch(
            "t", "tty"
        ):
            raise InputError("A container that askagain starts has no terminal. Leave -it out.")
        if self._has_container_switch("P", "publish-all"):
            raise InputError(f"-P opens the container to the network. Use -p {PORT}:8000 instead.")

    @property
    def asks_for_every_interface(self) -> bool:
        """Tell whether the user named such an address. Inside a container, that opens nothing."""
        words = self._container_options if self._has_its_own_network else self.words
        return any(map(_EVERY_INTERFACE.search, words))

    def on_loopback(self) -> "Command":
        """Return the command with loopback as its address, wherever it names none of its own."""
        words = list(self.words)
        if self._has_its_own_network:
            assert self._run_at
            for at in range(self._run_at, self._image_at):
                if words[at - 1] in ("-p", "--publish"):
                    words[at] = _published_on_loopback(words[at])
                elif published := re.fullmatch(r"(-p=?|--publish=)([\d{:].*)", words[at]):
                    words[at] = published[1] + _published_on_loopback(published[2])
            return Command(tuple(words))
        flags = {word.partition("=")[0] for word in words[self._server_at :]}
        for program, flag in _HOST_FLAGS.items():
            is_named = any(re.fullmatch(program, PurePath(word).name) for word in self._programs)
            if is_named and flag not in flags:
                return Command((*words, flag, _LOOPBACK))
        return self

    def takes(self, setting: Setting) -> bool:
        """Whether that would change anything."""
        return self.changed([setting]).words != self.words and not _holds(self.words, setting)

    def changed(self, settings: Sequence[Setting]) -> "Command":
        command = self
        for setting in settings:
            added = shlex.split(setting.text)
            variables = list(takewhile(_VARIABLE.match, added))
            # A wrapper's own flags may be spelled as the server's are.
            at = command._server_at
            kept = (*command.words[:at], *_less(command.words[at:], setting))
            command = Command((*kept, *added[len(variables) :]))
            for variable in variables:
                command = command._with_variable(variable)
        return command

    def label(self, setting: Setting) -> str:
        present = dict.fromkeys(word.partition("=")[0] for word in self.words[self._server_at :])
        taken = list(filter(setting.replaces_flag, present))
        return (
            shlex.join(self._shown(shlex.split(setting.text))) or f"without {' and '.join(taken)}"
        )

    def on_port(self, port: int) -> tuple[list[str], dict[str, str]]:
        """Its arguments, and the variables to add to the environment."""
        words = [word.replace(PORT, str(port)) for word in self.words]
        count = len(self.variables)
        return words[count:], dict(word.split("=", 1) for word in words[:count])

    def in_a_named_container(self, name_file: str) -> tuple["Command", list[str]]:
        """With the command that removes it, less its name. Ending a client leaves a container."""
        if (at := self._run_at) is None:
            return self, []
        named = (*self.words[:at], f"--cidfile={name_file}", *self.words[at:])
        return Command(named), [*self.words[len(self.variables) : at - 1], "rm", "-f"]

    def shareable(self) -> list[str]:
        return self._shown(self.words)

    def without_keys(self) -> list[str]:
        return without_secrets(self.words)

    def scrubbed(self, text: str) -> str:
        """Return a line of the server's log without keys or folders."""
        for word in self.words:
            value = word.rpartition("=")[2]
            text = text.replace(value, _without_folders(value)) if value else text
        return _FOLDERS.sub("", scrubber_for(self.words).message(text))

    def _shown(self, words: Sequence[str]) -> list[str]:
        scrubber = scrubber_for(self.words)
        plain = (scrubber.text(word).rpartition("=") for word in without_secrets(words))
        return [name + equals + _without_folders(value) for name, equals, value in plain]

    @property
    def _container_options(self) -> tuple[str, ...]:
        return self.words[self._run_at : self._image_at] if self._run_at else ()

    def _has_container_switch(self, letter: str, name: str) -> bool:
        switch = re.compile(f"-[ditP]*{letter}[ditP]*(p.*)?|--{name}(=true)?")
        return any(map(switch.fullmatch, self._container_options))

    @property
    def _has_its_own_network(self) -> bool:
        options = " ".join(self._container_options)
        return bool(self._run_at) and not re.search(r"--net(work)?[ =]host\b", options)

    @property
    def _programs(self) -> list[str]:
        """List the words that may name the server: all but the values of flags, bar `python -m`."""
        return [
            word
            for at, (before, word) in enumerate(pairwise(["", *self.words]))
            if at in (self._image_at, self._server_at - 1)
            or not FLAG.match(before)
            or (before == "-m" and word.startswith("vllm.entrypoints."))
        ]

    @property
    def _run_at(self) -> int | None:
        """Where the options of a container begin."""
        words = self.words
        for at, word in enumerate(words):
            if PurePath(word).name in _CONTAINERS and "run" in words[at:]:
                run = words.index("run", at)
                return None if "compose" in words[at:run] else run + 1
        return None

    @property
    def _image_at(self) -> int:
        """Find a container's image: the first word that is neither an option nor its value."""
        words = self.words
        for at in range(self._run_at or len(words), len(words)):
            takes_a_value = FLAG.match(words[at - 1]) and not re.search(r"=|^-p.", words[at - 1])
            if not FLAG.match(words[at]) and (not takes_a_value or _SWITCH.match(words[at - 1])):
                return at
        return len(words)

    @property
    def _server_at(self) -> int:
        """Find where the server's own flags begin, as far as that can be told."""
        return self._after_the_program(self._image_at + 1 if self._run_at else 0)

    def _after_the_program(self, start: int) -> int:
        for at, (word, following) in enumerate(pairwise(self.words[start:]), start):
            if PurePath(word).name.startswith("python") and following == "-m":
                return at + 3
            if PurePath(word).name in _SERVERS:
                return at + 1
        return start

    def _with_variable(self, variable: str) -> "Command":
        name = variable.partition("=")[0] + "="
        if any(word.startswith(name) for word in self.words):
            return Command(tuple(variable if w.startswith(name) else w for w in self.words))
        at = self._run_at
        return Command(
            (*self.words[:at], "-e", variable, *self.words[at:]) if at else (variable, *self.words)
        )


def users_setting(text: str) -> Setting:
    """Each flag with a value replaces any of the same name."""
    try:
        words = shlex.split(text)
    except ValueError:
        words = []
    if not words:
        raise InputError(
            f"{option('try')} takes flags or NAME=value, quoted as one argument, as in '-fa off'."
        )
    with_values = (
        word.partition("=")[0]
        for word, following in pairwise([*words, "--end"])
        if FLAG.match(word) and ("=" in word or not FLAG.match(following))
    )
    return Setting(text, replaces=tuple(with_values))


def _holds(words: Sequence[str], setting: Setting) -> bool:
    wanted, words = shlex.split(setting.text), list(map(plain_flag, words))
    spans = (list(words[at : at + len(wanted)]) for at in range(len(words)))
    return bool(wanted) and wanted in spans


def _less(words: Sequence[str], setting: Setting) -> Iterator[str]:
    """The flags that it replaces go with their values. What follows a switch is no value."""
    is_switch = bool(re.fullmatch(r"[^ =]+", setting.text))
    may_be_a_value = False
    for word in words:
        name, equals, _ = word.partition("=")
        is_replaced = setting.replaces_flag(name)
        is_dropped = is_replaced or (may_be_a_value and not FLAG.match(word))
        may_be_a_value = is_replaced and not (equals or is_switch)
        if not is_dropped:
            yield word


def _without_folders(value: str) -> str:
    """A model's name on a hub, or an image's, looks like a path and stays."""
    path, colon, inside = value.partition(":")
    is_relative = "/" in path and (path.endswith(_FILE_TYPES) or os.path.lexists(path))
    if path.startswith(("/", "~", "./", "../")) or is_relative:
        return PurePath(path).name + colon + inside
    return _FOLDERS.sub("", value)


def _published_on_loopback(mapping: str) -> str:
    """Give an address to a container's `-p` that has none, since the default is every interface."""
    match mapping.split(":"):
        case [inside]:
            return f"{_LOOPBACK}::{inside}"
        case [outside, inside] | ["", outside, inside]:
            return f"{_LOOPBACK}:{outside}:{inside}"
    return mapping

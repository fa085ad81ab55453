"""A server's command line: changed by a setting, made ready to run, and made fit to be shown."""

import os
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise, takewhile
from pathlib import Path, PurePath

from askagain.engines.settings import Setting
from askagain.errors import InputError
from askagain.option_names import option
from askagain.secrecy.names import names_a_secret
from askagain.secrecy.scrubber import Scrubber

PORT = "{port}"

_VARIABLE = re.compile(r"[A-Za-z_]\w*=")
_FLAG = re.compile(r"--?[A-Za-z]")
_CONTAINERS = ("docker", "podman", "nerdctl")
_SHELLS = ("sh", "bash", "zsh", "dash")
_SERVERS = "llama-server vllm ollama text-generation-launcher text-embeddings-router".split()
_SWITCH = re.compile(r"-[dit]+$|--(rm|init|privileged|read-only|interactive|tty|detach)$")
_DETACH = re.compile(r"-[it]*d[it]*$|--detach(=true)?$")
_FOLDERS = re.compile(
    r"""(?<![\w./-])(?!//)(?:~|\.{1,2}|[A-Za-z]:)?[/\\](?:[^\s:=,"'/\\]+[/\\])*"""
)
_FILE_TYPES = (".gguf", ".safetensors", ".bin", ".jinja", ".json", ".yaml", ".txt")
_PASSWORD = re.compile(r"://([^/@\s]+)@")
_EXAMPLE = f"askagain tune -- llama-server -m model.gguf --port {PORT}"
_HIDDEN = "[hidden]"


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
        own_options = self.words[self._run_at : self._server_at or None]
        if self._run_at and any(map(_DETACH.match, own_options)):
            raise InputError("A detached container could not be stopped again. Leave -d out.")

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
        present = dict.fromkeys(w.partition("=")[0] for w in self.words)
        taken = [flag for flag in present if flag in setting.replaces]
        return (
            shlex.join(self._shown(shlex.split(setting.text))) or f"without {' and '.join(taken)}"
        )

    def on_port(self, port: int) -> tuple[list[str], dict[str, str]]:
        """Its arguments, and the variables to add to the environment."""
        words = [word.replace(PORT, str(port)) for word in self.words]
        count = len(self.variables)
        return words[count:], dict(word.split("=", 1) for word in words[:count])

    def in_a_named_container(self, name_file: Path) -> tuple["Command", list[str]]:
        """With the command that removes it, less its name. Ending a client leaves a container."""
        if (at := self._run_at) is None:
            return self, []
        named = (*self.words[:at], f"--cidfile={name_file}", *self.words[at:])
        return Command(named), [*self.words[len(self.variables) : at - 1], "rm", "-f"]

    def shareable(self) -> list[str]:
        return self._shown(self.words)

    def without_keys(self) -> list[str]:
        return [word for word, _ in _keys_hidden(self.words)]

    def scrubbed(self, text: str) -> str:
        """Of its log."""
        for word in self.words:
            value = word.rpartition("=")[2]
            text = text.replace(value, _without_folders(value)) if value else text
        return _FOLDERS.sub("", self._scrubber().message(text))

    def _shown(self, words: Sequence[str]) -> list[str]:
        scrubber = self._scrubber()
        plain = (scrubber.text(word).rpartition("=") for word, _ in _keys_hidden(words))
        return [name + equals + _without_folders(value) for name, equals, value in plain]

    def _scrubber(self) -> Scrubber:
        scrubber = Scrubber.of_environment()
        for _, keys in _keys_hidden(self.words):
            for key in filter(None, keys):
                scrubber.learn("key", key)
        return scrubber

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
    def _server_at(self) -> int:
        """Where the server's own flags begin, as far as that can be told."""
        words = self.words
        for at in range(self._run_at or len(words), len(words)):
            # The image is the first word that is neither an option nor its value.
            takes_a_value = _FLAG.match(words[at - 1]) and "=" not in words[at - 1]
            if not _FLAG.match(words[at]) and (not takes_a_value or _SWITCH.match(words[at - 1])):
                return self._after_the_program(at + 1)
        return self._after_the_program(0)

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
        if _FLAG.match(word) and ("=" in word or not _FLAG.match(following))
    )
    return Setting(text, replaces=tuple(with_values))


def _holds(words: Sequence[str], setting: Setting) -> bool:
    wanted = shlex.split(setting.text)
    spans = (list(words[at : at + len(wanted)]) for at in range(len(words)))
    return bool(wanted) and wanted in spans


def _less(words: Sequence[str], setting: Setting) -> Iterator[str]:
    """The flags that it replaces go with their values. What follows a switch is no value."""
    flags, is_switch = setting.replaces, bool(re.fullmatch(r"[^ =]+", setting.text))
    may_be_a_value = False
    for word in words:
        name, equals, _ = word.partition("=")
        is_dropped = name in flags or (may_be_a_value and not _FLAG.match(word))
        may_be_a_value = name in flags and not (equals or is_switch)
        if not is_dropped:
            yield word


def _without_folders(value: str) -> str:
    """A model's name on a hub, or an image's, looks like a path and stays."""
    path, colon, inside = value.partition(":")
    is_relative = "/" in path and (path.endswith(_FILE_TYPES) or os.path.lexists(path))
    if path.startswith(("/", "~", "./", "../")) or is_relative:
        return PurePath(path).name + colon + inside
    return _FOLDERS.sub("", value)


def _keys_hidden(words: Sequence[str]) -> Iterator[tuple[str, list[str]]]:
    """Each word as it may be shown, and the keys that it held."""
    is_key = False
    for word in words:
        yield (_HIDDEN, [word]) if is_key and not _FLAG.match(word) else _hidden_within(word)
        # vLLM takes several keys after one flag.
        is_key = _is_for_a_key(word) and "=" not in word if _FLAG.match(word) else is_key


def _hidden_within(word: str) -> tuple[str, list[str]]:
    name, equals, value = word.partition("=")
    if equals and _is_for_a_key(name):
        return f"{name}={_HIDDEN}", [value]
    if equals and " " not in name:
        shown, keys = _hidden_within(value)
        return f"{name}={shown}", keys
    if " " in word.strip():
        parts = list(_keys_hidden(word.split()))
        if keys := [key for _, each in parts for key in each]:
            return " ".join(shown for shown, _ in parts), keys
    logins = _PASSWORD.findall(word)
    return _PASSWORD.sub(f"://{_HIDDEN}@", word), [each.rpartition(":")[2] for each in logins]


def _is_for_a_key(name: str) -> bool:
    return name == "-hft" or (names_a_secret(name) and " " not in name)

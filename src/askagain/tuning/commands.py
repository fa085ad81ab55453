"""A server's command line: applying settings to it, preparing it to run, and showing it safely.

A setting is some flags or NAME=value variables, which may replace flags that the command has. The
command may start the server directly, through a wrapper or in a container.
"""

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
# These options of a container take no value.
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
    """The command line that starts a server, with `{port}` in place of its port."""

    words: tuple[str, ...]
    """The words as typed at a shell: any NAME=value, the program, and its arguments."""

    @property
    def variables(self) -> list[str]:
        """Return the NAME=value words that come before the program."""
        return list(takewhile(_VARIABLE.match, self.words))

    def check(self) -> None:
        """Raise InputError unless askagain can change, start and stop this command safely."""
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
        if not set(programs).isdisjoint(_CONTAINERS) and not self._container_options_index:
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
        """Tell whether the user named an address such as 0.0.0.0.

        Inside a container with its own network that opens nothing, so only its options count.
        """
        words = self._container_options if self._has_its_own_network else self.words
        return any(map(_EVERY_INTERFACE.search, words))

    def on_loopback(self) -> "Command":
        """Return the command with loopback as its address, wherever it names none of its own."""
        words = list(self.words)
        if self._has_its_own_network:
            assert self._container_options_index
            for index in range(self._container_options_index, self._image_index):
                if words[index - 1] in ("-p", "--publish"):
                    words[index] = _published_on_loopback(words[index])
                elif published := re.fullmatch(r"(-p=?|--publish=)([\d{:].*)", words[index]):
                    words[index] = published[1] + _published_on_loopback(published[2])
            return Command(tuple(words))
        flags = {word.partition("=")[0] for word in words[self._server_flags_index :]}
        for program, flag in _HOST_FLAGS.items():
            is_named = any(re.fullmatch(program, PurePath(word).name) for word in self._programs)
            if is_named and flag not in flags:
                return Command((*words, flag, _LOOPBACK))
        return self

    def takes(self, setting: Setting) -> bool:
        """Tell whether applying the setting would change anything."""
        return self.changed([setting]).words != self.words and not _has_setting(self.words, setting)

    def changed(self, settings: Sequence[Setting]) -> "Command":
        """Return the command with these settings added, and without the flags that they replace."""
        command = self
        for setting in settings:
            added = shlex.split(setting.text)
            variables = list(takewhile(_VARIABLE.match, added))
            # A wrapper's own flags may be spelled as the server's are.
            index = command._server_flags_index
            kept = (
                *command.words[:index],
                *_without_replaced_flags(command.words[index:], setting),
            )
            command = Command((*kept, *added[len(variables) :]))
            for variable in variables:
                command = command._with_variable(variable)
        return command

    def label(self, setting: Setting) -> str:
        """Return a setting's name for display: its words, or else the flags that it removes."""
        present = dict.fromkeys(
            word.partition("=")[0] for word in self.words[self._server_flags_index :]
        )
        taken = list(filter(setting.replaces_flag, present))
        return (
            shlex.join(self._shown(shlex.split(setting.text))) or f"without {' and '.join(taken)}"
        )

    def on_port(self, port: int) -> tuple[list[str], dict[str, str]]:
        """Return the arguments to run on this port, and the variables to add to the environment."""
        words = [word.replace(PORT, str(port)) for word in self.words]
        count = len(self.variables)
        return words[count:], dict(word.split("=", 1) for word in words[:count])

    def in_a_named_container(self, name_file: str) -> tuple["Command", list[str]]:
        """Return a command that writes its container's id to a file, and one that removes it.

        The second lacks the id, and is empty if there is no container. It is needed because ending
        a client such as `docker run` leaves its container running.
        """
        if (index := self._container_options_index) is None:
            return self, []
        named = (*self.words[:index], f"--cidfile={name_file}", *self.words[index:])
        return Command(named), [*self.words[len(self.variables) : index - 1], "rm", "-f"]

    def shareable(self) -> list[str]:
        """Return the words without secrets or folders, so that they can be stored and shared."""
        return self._shown(self.words)

    def without_keys(self) -> list[str]:
        """Return the words without secrets, but with their folders."""
        return without_secrets(self.words)

    def scrubbed(self, text: str) -> str:
        """Return a line of the server's log without keys or folders."""
        for word in self.words:
            value = word.rpartition("=")[2]
            text = text.replace(value, _without_folders(value)) if value else text
        return _FOLDERS.sub("", scrubber_for(self.words).message(text))

    def _shown(self, words: Sequence[str]) -> list[str]:
        """Return these words without the command's secrets, and without folders."""
        scrubber = scrubber_for(self.words)
        plain = (scrubber.text(word).rpartition("=") for word in without_secrets(words))
        return [name + equals + _without_folders(value) for name, equals, value in plain]

    @property
    def _container_options(self) -> tuple[str, ...]:
        return (
            self.words[self._container_options_index : self._image_index]
            if self._container_options_index
            else ()
        )

    def _has_container_switch(self, letter: str, name: str) -> bool:
        """Tell whether the container has this switch, by its name or its letter, as in `-it`."""
        switch = re.compile(f"-[ditP]*{letter}[ditP]*(p.*)?|--{name}(=true)?")
        return any(map(switch.fullmatch, self._container_options))

    @property
    def _has_its_own_network(self) -> bool:
        options = " ".join(self._container_options)
        return bool(self._container_options_index) and not re.search(
            r"--net(work)?[ =]host\b", options
        )

    @property
    def _programs(self) -> list[str]:
        """List the words that may name the server: all but the values of flags, bar `python -m`."""
        return [
            word
            for index, (before, word) in enumerate(pairwise(["", *self.words]))
            if index in (self._image_index, self._server_flags_index - 1)
            or not FLAG.match(before)
            or (before == "-m" and word.startswith("vllm.entrypoints."))
        ]

    @property
    def _container_options_index(self) -> int | None:
        """Return the index at which a container's options begin, or None without a container."""
        words = self.words
        for index, word in enumerate(words):
            if PurePath(word).name in _CONTAINERS and "run" in words[index:]:
                run = words.index("run", index)
                return None if "compose" in words[index:run] else run + 1
        return None

    @property
    def _image_index(self) -> int:
        """Find a container's image: the first word that is neither an option nor its value."""
        words = self.words
        for index in range(self._container_options_index or len(words), len(words)):
            takes_a_value = FLAG.match(words[index - 1]) and not re.search(
                r"=|^-p.", words[index - 1]
            )
            if not FLAG.match(words[index]) and (
                not takes_a_value or _SWITCH.match(words[index - 1])
            ):
                return index
        return len(words)

    @property
    def _server_flags_index(self) -> int:
        """Find where the server's own flags begin, as far as that can be told."""
        return self._after_the_program(
            self._image_index + 1 if self._container_options_index else 0
        )

    def _after_the_program(self, start: int) -> int:
        """Return the index after a known server or `python -m MODULE`, or else `start`."""
        for index, (word, following) in enumerate(pairwise(self.words[start:]), start):
            if PurePath(word).name.startswith("python") and following == "-m":
                return index + 3
            if PurePath(word).name in _SERVERS:
                return index + 1
        return start

    def _with_variable(self, variable: str) -> "Command":
        """Return the command with this NAME=value set, inside the container if there is one."""
        name = variable.partition("=")[0] + "="
        if any(word.startswith(name) for word in self.words):
            return Command(
                tuple(variable if word.startswith(name) else word for word in self.words)
            )
        index = self._container_options_index
        return Command(
            (*self.words[:index], "-e", variable, *self.words[index:])
            if index
            else (variable, *self.words)
        )


def users_setting(text: str) -> Setting:
    """Parse a setting that the user gave. Each flag with a value replaces any of the same name."""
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


def _has_setting(words: Sequence[str], setting: Setting) -> bool:
    """Tell whether the words already contain the setting's words, in a row."""
    wanted, words = shlex.split(setting.text), list(map(plain_flag, words))
    spans = (list(words[index : index + len(wanted)]) for index in range(len(words)))
    return bool(wanted) and wanted in spans


def _without_replaced_flags(words: Sequence[str], setting: Setting) -> Iterator[str]:
    """Yield the words without the flags that the setting replaces, and without their values.

    A switch takes no value, so the word after it is kept.
    """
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
    """Remove the folders from any path in the value.

    A model's name on a hub, or an image's name, only looks like a path and is kept whole.
    """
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

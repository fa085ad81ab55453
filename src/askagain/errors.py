"""The errors that askagain raises on purpose. Each message gives the cause and the remedy."""

# The exit code after an interrupt. Shells use 128 plus the number of SIGINT.
INTERRUPTED = 130


class AskagainError(Exception):
    """The base class of askagain's errors. The command line exits with its `exit_code`."""

    exit_code = 2


class InputError(AskagainError):
    """An option or a file cannot be used."""


class EndpointError(AskagainError):
    """The endpoint cannot be measured."""

    exit_code = 3


class ReplayError(AskagainError):
    """The program did not send what the recorded run sent, or the trace holds too little."""

    exit_code = EndpointError.exit_code

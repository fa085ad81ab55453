"""The APIs that the simulator serves. They share no code with the dialects, and so check them."""

from askagain.simulator.apis.api import Api
from askagain.simulator.apis.chat import Chat, Completions
from askagain.simulator.apis.messages import Messages
from askagain.simulator.apis.ollama import OllamaChat, OllamaGenerate
from askagain.simulator.apis.responses import Responses

APIS: tuple[Api, ...] = (
    Chat(),
    Completions(),
    Responses(),
    Messages(),
    OllamaChat(),
    OllamaGenerate(),
)

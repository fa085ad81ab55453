"""The simulator behind flags like llama-server's. It notes its process id in the file `pids`."""

import argparse
import asyncio
import os
import subprocess
import sys
import time
from pathlib import Path

from aiohttp import web

from askagain.simulator import Behaviour, Simulator

parser = argparse.ArgumentParser(allow_abbrev=False)
parser.add_argument("--port", type=int)
parser.add_argument("--plant", default="")
parser.add_argument("--model")
parser.add_argument("--api-key")
parser.add_argument("-np", type=int, default=4)
parser.add_argument("--no-cache-prompt", action="store_true")
parser.add_argument("--cache-reuse", type=int)
parser.add_argument("--never-ready", action="store_true")
parser.add_argument("--leaves-a-child", action="store_true")
parser.add_argument("--unknown-engine", action="store_true")
flags = parser.parse_args()

pids = [os.getpid()]
if flags.leaves_a_child:
    sleeper = [sys.executable, "-c", "import time; time.sleep(600)"]
    pids.append(subprocess.Popen(sleeper, start_new_session=True).pid)
with Path("pids").open("a") as file:
    print(*pids, file=file)
if flags.never_ready:
    print(f"loading {flags.model} with {flags.api_key}", flush=True)
    time.sleep(600)

mended = {
    "load": flags.np == 1,
    "corruption": flags.np == 1,
    "cache": flags.no_cache_prompt,
    "reuse": not flags.cache_reuse,
    "restart": "NO_AUTOTUNE" in os.environ,
}
plant = [name for name in flags.plant.split(",") if name and not mended.get(name)]
plant += ["queued"] if flags.np == 1 else []
starts = len(Path("pids").read_text().splitlines())
seed = starts if "restart" in plant else 0


class LikeLlama(Simulator):
    async def _models(self, _):
        owner = "nobody" if flags.unknown_engine else "llamacpp"
        return web.json_response({"data": [{"id": "simulated-model", "owned_by": owner}]})


async def serve():
    planted = Behaviour(plant, seconds=0.04, chunks=1, flip=0.5 if seed else 1, seed=seed)
    async with LikeLlama(planted, flags.port):
        await asyncio.Event().wait()


asyncio.run(serve())

import argparse
import os
from pathlib import Path

# One core a server. The BLAS reads these when numpy is first imported.
os.environ.update(OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1", VECLIB_MAXIMUM_THREADS="1")

from huggingface_hub import snapshot_download

from .bugs import BUGS
from .engine import Engine
from .model import Model
from .server import Server
from .vocabulary import Vocabulary

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.engine.flawed")
    parser.add_argument("bug", choices=BUGS)
    parser.add_argument("port", type=int)
    arguments = parser.parse_args()
    folder = Path(snapshot_download(MODEL, allow_patterns=["*.json", "model.safetensors"]))
    bug = BUGS[arguments.bug]()
    Server(Engine(Model(folder, bug), bug), Vocabulary(folder)).serve(arguments.port)


if __name__ == "__main__":
    main()

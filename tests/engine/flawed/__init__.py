"""A real model behind a small batching server, with a real numerical bug planted on request.

    python -m tests.engine.flawed BUG PORT

Every logprob comes from a forward pass of SmolLM2-135M-Instruct in bfloat16, so a bug moves them
as it would on a broken engine. The bug `none` is the sound server. The wire format is vLLM's.
"""

"""A gate for CI: pinning a baseline, and checking against it."""

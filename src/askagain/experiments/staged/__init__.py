"""The staged diagnosis of format version 1. It is only ever resumed."""

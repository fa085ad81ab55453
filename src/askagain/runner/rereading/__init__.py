"""Having a server read an answer again, calm, for its logprobs of the same tokens."""

"""Having an idle server read an answer again, to get its logprobs for the same tokens."""

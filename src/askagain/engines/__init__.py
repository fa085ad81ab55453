"""All that is known about particular engines and providers."""

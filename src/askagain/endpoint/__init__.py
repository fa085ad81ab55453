"""HTTP, and the dialects that servers speak over it."""

"""From any run to its report and its summary, and the check of both. It knows every feature."""

"""Running a program against the answers of a recorded run."""

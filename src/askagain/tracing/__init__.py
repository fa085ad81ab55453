"""Running a program several times, with askagain between it and its endpoint."""

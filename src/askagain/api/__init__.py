"""The Python API, which the commands and the pytest plugin use. Import it as `askagain`."""

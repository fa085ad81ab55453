"""Keeping secrets out of all that is stored or shown, whichever way it came in.

A secret is replaced by a placeholder that names an environment variable, such as
`[hidden $ASKAGAIN_API_KEY]`. A request gets the value back at the moment that it is sent.
"""

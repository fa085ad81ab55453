from importlib.resources import files

from askagain.reporting.summaries import summary_of


def verdict_of(report):
    return summary_of(report).headline


def without_its_own_script(page):
    """The page less the one script that is ours, which must be there word for word."""
    own = f"<script>{(files('askagain.render') / 'templates' / 'copy.js').read_text()}</script>"
    assert page.count(own) == 1
    return page.replace(own, "")

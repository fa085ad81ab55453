from askagain.reporting.summaries import summary_of


def verdict_of(report):
    return summary_of(report).headline

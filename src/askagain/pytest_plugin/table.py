"""The table of cases by model that ends a test run."""

import pytest


class CaseTable:
    """A plugin that collects each test case's result for each model, and prints them as a table."""

    def __init__(self) -> None:
        self._outcomes: dict[tuple[str, str], str] = {}
        self._scores: dict[tuple[str, str], str] = {}

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        """Record the outcome and the score of a test that ran against a model."""
        properties = dict(report.user_properties)
        if "askagain_model" not in properties:
            return
        cell = str(properties["askagain_case"]), str(properties["askagain_model"])
        if report.when == "call" or not report.passed:
            outcome = "error" if report.failed and report.when != "call" else report.outcome
            self._outcomes[cell] = (
                "xfailed" if report.skipped and hasattr(report, "wasxfail") else outcome
            )
        if score := properties.get("askagain_score"):
            self._scores[cell] = str(score)

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        """Print the table, with a row for each case and a column for each model."""
        if not self._outcomes:
            return
        cases, models = (sorted(set(names)) for names in zip(*self._outcomes, strict=True))
        rows = [["case", *models]] + [
            [case, *(self._cell(case, model) for model in models)] for case in cases
        ]
        columns = [
            [
                outcome
                for (_, tested_model), outcome in self._outcomes.items()
                if tested_model == model
            ]
            for model in models
        ]
        rows.append(
            ["passed", *(f"{column.count('passed')} of {len(column)}" for column in columns)]
        )
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        terminalreporter.section("askagain: cases by model")
        for row in rows:
            terminalreporter.line("  ".join(map(str.ljust, row, widths)).rstrip())

    def _cell(self, case: str, model: str) -> str:
        score = self._scores.get((case, model))
        return self._outcomes.get((case, model), "-") + (f" ({score})" if score else "")

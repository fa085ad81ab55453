"""A page is understood by someone who was sent nothing else, and its pictures fit its verdict."""

import re
from functools import cache
from html import unescape
from pathlib import Path

import pytest

import askagain
from askagain.render.page import page_html
from askagain.reporting.summaries import summary_of, summary_to_send
from askagain.schema.response import Failure
from askagain.simulator import Behaviour
from askagain.wording.terms import TERMS
from tests.support.clock import simulated
from tests.support.commands import EXAMPLE_RUNS, ROOT, finding
from tests.support.mechanisms import Mechanism

RUNS = ROOT / "examples" / "runs"
LATE_BUG = RUNS / "planted-bug.json"


@cache
def sent(path):
    return summary_to_send(askagain.analyse(path))


def prose_of(summary):
    """The page's own words: no style, script, command, or text of a prompt or an answer."""
    page = re.sub(r"(?s)<(head|script|textarea|pre)\b.*?</\1>", "", page_html(summary))
    page = re.sub(r'(?s)<(div|p|span) class="(text|asked|shaded)[^"]*">.*?</\1>', "", page)
    return " ".join(unescape(re.sub("<[^>]+>", " ", page)).split())


@pytest.mark.parametrize("path", EXAMPLE_RUNS, ids=lambda path: path.stem)
def test_a_page_has_a_next_step_and_no_word_of_our_own_that_it_does_not_explain(path):
    summary = sent(path)
    prose = prose_of(summary)
    assert summary.about and summary.steps
    assert re.findall(r"`|\\n|\b(?:[Aa]rms?|[Uu]nscorable|Case x\w+|cached opening)\b", prose) == []
    for term in TERMS:
        explanations = prose.count(f"{term.name} {term.meaning}")
        is_used = re.search(rf"(?i)\b({term.pattern})\b", prose.partition("All the figures")[0])
        assert explanations == 1 if is_used else explanations <= 1, term.name


@pytest.mark.parametrize("path", EXAMPLE_RUNS, ids=lambda path: path.stem)
def test_a_command_says_which_file_and_address_it_needs(path):
    for step in sent(path).steps:
        if path.name in step.line:
            assert f"the run file {path.name}" in step.note
        if "$BASE_URL" in step.line:
            assert "BASE_URL set to" in step.note


def test_the_page_of_a_bug_plots_it_from_where_it_begins_and_shows_only_bad_answers():
    summary = sent(LATE_BUG)
    load, *others = summary.chart.bars
    assert (load.label, load.reading) == ("Load", "beyond rounding")
    assert load.spread[0] > summary.chart.line.value > max(bar.value for bar in others)
    (plot,) = summary.evidence[0].parts[0].plots
    points, limit = plot.series[0].points, plot.band[0]
    # The planted bug begins at the 25th token.
    assert max(ratio for position, ratio in points if position < 20) < limit
    assert min(ratio for position, ratio in points if position > 35) > limit
    assert {check.mark for check in summary.evidence[1].parts[1:]} == {"✗"}
    assert [check.title for check in summary.checks if check.example] in ([], ["Load"])


def test_a_bug_that_no_rereading_met_still_has_its_answers_coloured():
    run, _ = Mechanism(
        "", "corruption", "", None, behaviour={"rounding": "dense", "flip": 0.9}
    ).diagnose()
    report = askagain.analyse(run)
    assert finding(report, "load").size.kind == "corruption"
    assert {answer.kind for answer in report.reread} == {"corruption"}


def test_a_sound_server_has_no_red_answer():
    summary = sent(RUNS / "llama-diagnosis.json")
    assert {bar.reading for bar in summary.chart.bars} == {"harmless"}
    assert "shaded wrong" not in page_html(summary).partition("</style>")[2]


def test_the_text_is_said_to_change_only_at_a_load_at_which_it_did():
    behaviour = Behaviour(["load"], rounding="dense", load_from=8, flip=0.9, seconds=0.03, chunks=2)
    run, _ = simulated(behaviour, lambda url: askagain.diagnose_async(url, only=["load"], k=8))
    assert finding(askagain.analyse(run), "load").summary == (
        "Logprobs change with 2 requests at once, and the text with 8."
    )


def test_a_rereading_has_one_list_in_which_only_wrong_answers_are_red():
    report = askagain.analyse(RUNS / "llama-reread.json")
    report.reread[1].kind, report.reread[2].kind = "unknown", "rounding"
    summary = summary_of(report)
    wrong, unsure, sound = (check.shaded for check in summary.checks[:3])
    assert [max(piece.depth or 0 for piece in each.pieces) for each in (unsure, sound)] == [1, 0]
    assert (wrong.is_wrong, unsure.is_wrong) == (True, False)
    page = page_html(summary)
    assert page.count(summary.checks[0].title) == 1
    assert re.search(r'data-figure="\d+×"', page)


def test_a_tuning_gives_its_cost_and_its_load_in_the_verdict():
    report = askagain.analyse(RUNS / "llama-tune.json")
    best = next(row for row in report.tuning.rows if row.settings == report.tuning.best)
    best.throughput_ratio = 0.5
    summary = summary_of(report)
    assert "With 8 requests at once, the change costs about 50% of throughput" in summary.verdict
    assert {check.title for check in summary.checks} == {"As given"}


def test_a_fix_names_the_cache_and_not_the_context_that_follows_from_the_slots():
    against = askagain.analyse(RUNS / "llama-diagnosis-after.json").against
    changes = {change.name: (change.a, change.b) for change in against.differences}
    assert changes == {"slots": (8, 1), "prompt_cache": ("used", "not used")}


def test_scores_have_their_noise_on_their_bars_and_a_next_step():
    def graded(*runs):
        rows = [
            {"prompt_id": str(item), "repeat": repeat, "grade": int(grade)}
            for repeat, grades in enumerate(runs)
            for item, grade in enumerate(grades)
        ]
        return askagain.import_responses(rows)

    before, after = graded("11110111", "11101111"), graded("11100111", "11101101")
    alone, compared = map(summary_of, (askagain.analyse(before), askagain.compare(before, after)))
    # Two of eight items pass half the time, so a run's standard deviation is √(2 × ½) / 8.
    assert alone.chart.bars[0].spread == pytest.approx((0.875 - 1.96 / 8, 1), abs=1e-3)
    a, b = compared.chart.bars
    assert b.spread[0] < a.value < b.spread[1]
    assert (alone.steps[0].title, compared.steps[0].title) == ("After a change", "To be surer")


def test_the_issue_gives_the_servers_settings_and_its_errors():
    run = askagain.load(RUNS / "llama-diagnosis.json").model_copy(deep=True)
    lost = run.responses[0].model_copy()
    lost.error = Failure(reason="http_error", status=500, message="failed to find a memory slot")
    run.resent += [lost, lost]
    askagain.write_report(askagain.analyse(run), "out")
    text = Path("out/issue.md").read_text()
    assert "2× HTTP 500: failed to find a memory slot" in text
    assert "slots: 8; context: " in text and "prompt cache: used" in text


def test_the_load_that_only_measures_rounding_raises_no_warning_on_a_server_that_queues():
    report = askagain.compare(RUNS / "side-by-side.json", RUNS / "side-by-side.compare.json")
    assert {"queued", "low_concurrency"}.isdisjoint(warning.code for warning in report.warnings)


def test_a_diagnosis_describes_one_rounding_and_not_two():
    summary = summary_of(askagain.analyse(RUNS / "llama-diagnosis.json"))
    (about,) = (caveat.text for caveat in summary.caveats if caveat.title == "About rounding")
    standing = re.search(r"This server rounds (as [^.]+)", about)[1]
    assert standing in summary.chart.legend


def test_a_tuning_calls_no_loss_noise_that_its_table_shows():
    summary = summary_of(askagain.analyse(RUNS / "llama-tune.json"))
    hidden = int(re.search(r"any loss of throughput is under (\d+)%", summary.verdict)[1])
    losses = [int(row[2][1:-1]) for row in summary.table.rows if row[2].startswith("−")]
    assert losses and min(losses) >= hidden
    assert re.search(r"on a fresh start, in \d+ comparisons", summary.verdict)


def test_a_comparison_says_that_the_servers_report_different_weights():
    summary = summary_of(askagain.compare(RUNS / "llama-baseline.json", RUNS / "llama-q4.json"))
    assert "report different weights" in summary.steps[0].text


def test_the_length_from_which_one_cause_shows_is_not_said_of_another():
    verdict = summary_of(askagain.analyse(RUNS / "vllm-diagnosis.json")).verdict
    assert "with the prompt cache, in prompts of 756 tokens or more, and with load." in verdict


def test_a_comparison_with_a_side_that_was_cut_off_is_incomplete():
    cut_off = askagain.load(RUNS / "llama-q4.json").model_copy(update={"ending": None})
    summary = summary_of(askagain.compare(RUNS / "llama-baseline.json", cut_off))
    said = "Only 5 of the 42 prompts planned got an answer from both A and B."
    assert any(said in caveat.text for caveat in summary.warnings)

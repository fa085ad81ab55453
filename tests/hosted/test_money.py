"""Prices, the cost in the plan and at the end, and --max-cost."""

import pytest

import askagain
from askagain.analysis.traffic import spent_in
from askagain.engines.prices import given_price, published_price
from askagain.schema.formatting import dollars
from askagain.simulator import Behaviour, Simulator
from tests.support.clock import on_test_clock
from tests.support.scripted import Scripted, completion

PROMPTS = [f"Describe river {number}." for number in range(12)]


class Bill:
    """A model at $2 and $8 a million tokens that always fills its cap, and adds up its bill."""

    def __init__(self, *, tells_its_cost=False):
        self.dollars, self._tells_its_cost = 0, tells_its_cost

    def __call__(self, body):
        inputs, outputs = len(str(body["messages"])) // 4, body["max_tokens"]
        cost = (2 * inputs + 8 * outputs) / 1e6
        self.dollars += cost
        reply = completion(f"About {body['messages'][-1]['content'][-20:]}")
        reply["usage"] = {"prompt_tokens": inputs, "completion_tokens": outputs}
        reply["usage"] |= {"cost": cost} if self._tells_its_cost else {}
        return reply


def billed(work, bill=None, **settings):
    bill = bill or Bill()
    with on_test_clock(Scripted(bill)) as server:
        return work(server.url, PROMPTS, **settings), bill


def test_the_real_cost_is_the_servers_bill_and_the_price_is_stored():
    _, bill = billed(askagain.measure, price="2,8", out="run.json")
    stored = askagain.load("run.json")
    assert (stored.price.input, stored.price.output, stored.price.source) == (2, 8, "given")
    assert spent_in(stored).dollars == pytest.approx(bill.dollars)


def test_a_replys_own_cost_needs_no_price():
    run, bill = billed(askagain.measure, Bill(tells_its_cost=True))
    assert run.price.source == "replies"
    assert spent_in(run).dollars == pytest.approx(bill.dollars)


def test_the_likely_cost_holds_the_real_one():
    events = []
    _, bill = billed(askagain.measure, price="2,8", on_event=events.append)
    low, high = events[0].cost.likely_dollars
    assert low < bill.dollars < 1.2 * high


@pytest.mark.parametrize("limit", [0.02, 0.1])
@pytest.mark.parametrize("work", [askagain.measure, askagain.diagnose])
@pytest.mark.parametrize("tells_its_cost", [False, True])
def test_no_run_passes_max_cost(work, limit, tells_its_cost):
    price = {} if tells_its_cost else {"price": "2,8"}
    _, bill = billed(work, Bill(tells_its_cost=tells_its_cost), max_cost=limit, k=16, **price)
    assert 0 < bill.dollars <= limit


def test_a_routers_dearer_providers_do_not_take_a_run_past_it():
    with on_test_clock(Simulator(Behaviour(host="router", tokens=300))) as router:
        run = askagain.measure(router.url, PROMPTS, max_cost=0.05, k=16)
    paid = sum(exchange.cost or 0 for exchange in [*run.responses, *run.filler])
    assert (run.status, run.price.source) == ("stopped", "server")
    assert 0.03 < paid + run.server.trial_cost <= 0.05


def test_a_stopped_run_goes_on_under_a_higher_limit_and_counts_what_it_spent():
    bill = Bill()
    with on_test_clock(Scripted(bill)) as server:
        first = askagain.measure(server.url, PROMPTS, price="2,8", max_cost=0.03, out="run.json")
        askagain.measure(
            server.url, PROMPTS, price="2,8", max_cost=0.06, out="run.json", resume=True
        )
    assert "max_cost=0.03" in first.status_detail
    assert 0.04 < bill.dollars <= 0.06


def test_a_comparison_shares_the_limit_between_its_sides():
    bill = Bill()
    with on_test_clock(Scripted(bill)) as server:
        askagain.measure_alike([server.url] * 2, PROMPTS, price="2,8", max_cost=0.01)
    assert 0.005 < bill.dollars <= 0.01


def test_max_cost_refuses_to_start_without_a_price():
    bill = Bill()
    with pytest.raises(askagain.InputError, match="needs a price"):
        billed(askagain.measure, bill, max_cost=1)
    assert bill.dollars < 0.001


@pytest.mark.parametrize("work", [askagain.measure, askagain.diagnose])
def test_max_cost_refuses_to_start_without_a_cap(work):
    with Scripted() as server, pytest.raises(askagain.InputError, match="no token cap"):
        work(server.url, PROMPTS, max_cost=1, price="2,8", max_tokens=None)
    assert not any("river" in str(body) for body in server.bodies)


def test_max_cost_holds_for_the_trial_requests_too():
    with pytest.raises(askagain.InputError, match="Even a trial request"):
        billed(askagain.measure, max_cost=0.00001, price="2,8")


@pytest.mark.parametrize("text", ["2", "2,8,1", "two,8", "-1,8", "nan,1", "inf,1", ""])
def test_a_price_that_is_not_two_amounts_is_refused(text):
    with pytest.raises(askagain.InputError, match="dollars for a million input tokens"):
        given_price(text)


def test_the_list_knows_a_closed_model_at_any_address_and_no_open_one():
    price = published_price("gpt-4o-2024-08-06", "http://127.0.0.1:4000/v1")
    assert (price.input, price.output, price.cached_input) == (2.5, 10, 1.25)
    assert published_price("gpt-oss-20b", "http://127.0.0.1:4000/v1") is None


def test_a_known_engine_has_no_price():
    with on_test_clock(Simulator()) as simulator:
        assert askagain.measure(simulator.url, PROMPTS[:2], n=2).price is None


def test_a_dry_run_gives_the_cost_first(cli):
    lines = cli("run", "--model", "gpt-4o-2024-08-06", "--dry-run").out.splitlines()
    assert lines[0].startswith("Cost: 400 requests")
    assert lines[1].startswith("Money: about $")


@pytest.mark.parametrize(
    ("amount", "text"), [(0, "$0.00"), (0.00421, "$0.0042"), (0.31, "$0.31"), (1234.5, "$1,234.50")]
)
def test_dollars_are_written_with_two_digits_that_matter(amount, text):
    assert dollars(amount) == text


def test_max_cost_refuses_to_start_where_the_cap_does_not_bound_reasoning():
    reply = completion() | {"usage": {"prompt_tokens": 9, "completion_tokens": 600}}
    with Scripted(lambda _: reply) as server, pytest.raises(askagain.InputError, match="beyond"):
        askagain.measure(server.url, PROMPTS, max_cost=1, price="2,8")
    assert len(server.bodies) == 1

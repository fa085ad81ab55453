"""How often a simulated trace blames a step: wrongly, and rightly."""

from statistics import fmean

from tests.support.random_traces import deciding_step, is_blamed

TRACES = 1000


def blamed_steps(_):
    for runs in (10, 30):
        for steps in (5, 20, 40):
            at_random = [deciding_step(seed, steps=steps, runs=runs) for seed in range(TRACES)]
            caused = (deciding_step(s, steps=steps, runs=runs, cause=3) for s in range(TRACES // 5))
            yield [
                str(runs),
                str(steps),
                f"{fmean(map(is_blamed, at_random)):.1%}",
                f"{fmean(bool(d and d.may_be_chance) for d in at_random):.1%}",
                f"{fmean(bool(d and 3 in (d.step, *d.or_steps)) for d in caused):.0%}",
            ]

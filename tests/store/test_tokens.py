from hypothesis import given
from hypothesis import strategies as st

from askagain.schema.tokens import Tokens

ALTERNATIVE = st.tuples(st.text('a"\\[],\n€', max_size=4), st.floats(-1e9, 0))


def tokens(top):
    return Tokens(text=["a"] * len(top), logprob=[-1.0] * len(top), top=top)


@given(st.lists(st.lists(ALTERNATIVE, max_size=2), max_size=5))
def test_a_part_of_the_packed_alternatives_is_that_part_of_the_list(top):
    whole, as_lists = tokens(top), [[list(each) for each in entry] for entry in top]
    assert [whole.top_at(index) for index in range(len(top))] == as_lists
    for count in range(len(top) + 2):
        assert whole.first_top(count) == as_lists[:count]
        assert whole.digest(count) == tokens(top[:count]).digest()

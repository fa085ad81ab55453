import gzip
import io
import json
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from askagain import InputError, import_responses, limits, load_prompts

TEXTS = ["Où est le café, s’il vous plaît?", "Name a colour; any will do."]


def user(text):
    return {"role": "user", "content": text}


def lines(records):
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)


def read(content, name="prompts", **options):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_prompts(name, **options)


def texts(prompts):
    return [prompt.text for prompt in prompts.prompts]


FORMATS = {
    "own": lines(
        {"id": f"i{n}", "family": "f", "messages": [user(t)]} for n, t in enumerate(TEXTS)
    ),
    "bodies": json.dumps([{"model": "x", "messages": [user(t)]} for t in TEXTS], indent=2),
    "prompt keys": lines({"Prompt": t, "answer": "42"} for t in TEXTS),
    "strings": lines(TEXTS),
    "array of strings": json.dumps(TEXTS),
    "batch": lines(
        {"custom_id": t[:2], "url": "/v1/chat/completions", "body": {"messages": [user(t)]}}
        for t in TEXTS
    ),
    "fine-tuning": lines(
        {"messages": [user(t), {"role": "assistant", "content": "a", "weight": 1}]} for t in TEXTS
    ),
    "sharegpt": json.dumps(
        [
            {"conversations": [{"from": "human", "value": t}, {"from": "gpt", "value": "a"}]}
            for t in TEXTS
        ]
    ),
    "text": f"{TEXTS[0]}\n\n  {TEXTS[1]}\n",
    "csv": f'id,prompt\n1,"{TEXTS[0]}"\n,\n2,{TEXTS[1]}\n',
    "titled csv": f'Our prompts\n\nID;Prompt ;Notes\n1;{TEXTS[0]};x\n2;"{TEXTS[1]}";\n',
    "tsv": f"question\tanswer\n{TEXTS[0]}\ta\n{TEXTS[1]}\tb\n",
    "one column": f'prompt\n"{TEXTS[0]}"\n{TEXTS[1]}\n',
}
SAVINGS = {
    "utf-8": lambda text: text.encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "windows": lambda text: text.replace("\n", "\r\n").encode("cp1252"),
    "gzip": lambda text: gzip.compress(text.encode()),
}


@pytest.mark.parametrize("saving", SAVINGS)
@pytest.mark.parametrize("form", FORMATS)
def test_every_format_gives_the_same_prompts_however_it_was_saved(form, saving):
    prompts = read(SAVINGS[saving](FORMATS[form]))
    assert [prompt.body["messages"] for prompt in prompts.prompts] == [
        [user(text)] for text in TEXTS
    ]


def test_standard_input(monkeypatch):
    monkeypatch.setattr(
        sys, "stdin", io.TextIOWrapper(io.BytesIO(gzip.compress(FORMATS["csv"].encode())))
    )
    assert texts(load_prompts("-")) == TEXTS


def test_a_request_body_is_kept_whole_with_its_prefill():
    body = {
        "model": "x",
        "messages": [user("a"), {"role": "assistant", "content": "{"}],
        "stop": ["}"],
        "odd": 1,
    }
    (prompt,) = read(json.dumps(body, indent=1)).prompts
    assert (prompt.body, prompt.whole) == (body, True)
    assert not read(FORMATS["own"]).prompts[0].whole


@pytest.mark.parametrize(
    "text",
    [
        "[INST] hello [/INST]\nbye",
        "Red, green, blue\nOne, two, three",
        "Translate this, text, please\nWhy?",
        "text\nmore",
    ],
)
def test_plain_text_is_not_mistaken_for_a_table_or_json(text):
    assert texts(read(text, "prompts.txt")) == text.split("\n")


def test_identical_prompts_are_merged_with_a_note_and_a_limit_is_seeded():
    prompts = read("a\nb\na\n")
    assert (texts(prompts), prompts.notes) == (["a", "b"], ["1 identical prompt was merged."])
    many = "".join(f"prompt {number}\n" for number in range(50))
    first, again, other = (texts(read(many, limit=5, sample_seed=seed)) for seed in (1, 1, 2))
    assert len(first) == 5 and first == again != other


def test_an_ambiguous_table_needs_its_column():
    table = "instruction,input\nAdd,1 and 2\n"
    with pytest.raises(InputError, match=r"line 1: .*`column`"):
        read(table)
    assert texts(read(table, column="INPUT")) == ["1 and 2"]


@pytest.mark.parametrize(
    ("content", "said"),
    [
        ('{"prompt": "a"}\n{"prompt": "b"\n', "line 2: not valid JSON"),
        ('Exported today\n{"prompt": "a"}\n{"prompt": "b"}\n', "line 1: not valid JSON"),
        ('[\n{"title": "a"},\n{"title": "b"}\n]', "line 2: the prompt is none of title"),
        ('{"prompt": "a", "prompt": "b"}', "given twice"),
        ('{"prompt": "a", "max_tokens": "10"}', "max_tokens is '10'"),
        ('{"messages": []}', "line 1: there are no messages"),
        ('{"prompt": "a"}\n{"messages": "b"}', "line 2: the messages must be"),
        ('{"prompt": "a", "temperature": NaN}', "NaN"),
        ('{"prompt": "\\ud800"}', "surrogate"),
        ('{"model": "m", "prompt": "a", "n": 0}', "a whole number from 1"),
        ('{"id": 1, "prompt": "a"}\n{"id": 1, "prompt": "b"}', "line 2: the id 1"),
        ('{"prompt": ' + "[" * 100 + "]" * 100 + "}", "nested deeper"),
        ("[" * 100_000, "nested deeper"),
        ("id,prompt\n1,fine\n2,one, two\n", "line 3: 3 cells"),
        ('id,prompt\n1,"open\n2,b\n', "line 2: broken quoting"),
        ("id,prompt\n1,\n2,\n", "line 2: the prompt is empty"),
        ('id\tprompt\n1\t"open\n2\tb\n', "line 2: broken quoting"),
        ('id\tprompt\n1\t"say ""hi"""\n2\t"Hello" in French\n', "line 3: broken quoting"),
        ("prompt\nleft,right\n", "line 2: 2 cells"),
        ("left,right\na,b\nc,d\n", "`column`"),
        (b"\xef\xbb\xbfone\n\xff", "line 2: this is not"),
        (b"PK\x03\x04\x14\x00\x06\x00", "not a text file"),
        (gzip.compress(b"a\n" * 99, mtime=0)[:-9], "damaged gzip"),
        (" \n", "no prompts"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_a_broken_file_is_refused_with_its_line_and_cause(content, said):
    with pytest.raises(InputError, match=said) as refusal:
        read(content, "mine")
    assert "mine" in str(refusal.value)


def test_the_size_limit_holds_after_decompression():
    with pytest.raises(InputError, match="256 MiB"):
        read(gzip.compress(b"a" * limits.MIB) * 257)


def test_the_limit_on_prompts(monkeypatch):
    monkeypatch.setattr(limits, "PROMPTS", 3)
    with pytest.raises(InputError, match="`limit`"):
        read("a\nb\nc\nd\n")
    assert len(read("a\nb\nc\nd\n", limit=2).prompts) == 2


PIECES = [
    *'{}[]",:;\t\n\r a1',
    "null",
    '"prompt"',
    '"messages"',
    '"role"',
    "prompt",
    "prompt_id,response\n",
    '"body"',
    '"conversations"',
    "\x00",
    "é",
    "curl x/v1/messages -d ",
    "'",
    "\\",
    "<<E\n",
    "$",
]
FIELDS = st.sampled_from(
    [
        "prompt",
        "messages",
        "role",
        "content",
        "body",
        "conversations",
        "from",
        "value",
        "model",
        "id",
        "system",
        "prompt_id",
        "response",
        "repeat",
        *"input instructions max_output_tokens tools options turns type images url".split(),
    ]
)
RECORDS = st.recursive(
    st.none() | st.integers() | st.sampled_from(["", "user", "a"]),
    lambda v: st.lists(v, max_size=2) | st.dictionaries(FIELDS, v, max_size=3),
)


@given(
    st.binary()
    | st.lists(st.sampled_from(PIECES)).map(lambda p: "".join(p).encode())
    | st.lists(RECORDS).map(lambda r: lines(r).encode())
)
def test_arbitrary_input_gives_prompts_or_our_own_error(data):
    for name in ("any", "any.csv"):
        Path(name).write_bytes(data)
        for reader in (load_prompts, import_responses):
            try:
                assert reader(name).prompts
            except InputError as error:
                assert name in str(error)


@pytest.mark.parametrize(
    ("text", "encoding", "named"),
    [
        ("What’s a “café” in São Paulo?", "cp1252", "Windows-1252"),
        ("Привет, как называется эта река?", "cp1251", "Windows-1251"),
        ("この川の名前は何ですか。", "cp932", "CP932"),
        ("这条河叫什么名字？", "gb18030", "GB18030"),
    ],
)
def test_a_legacy_encoding_is_read_and_named(text, encoding, named):
    prompts = read(text.encode(encoding))
    assert [prompt.text for prompt in prompts.prompts] == [text]
    assert f"read as {named}" in prompts.notes[0]


@pytest.mark.parametrize("encoding", ["ascii", "utf-8-sig", "utf-16", "utf-16-le", "utf-32"])
def test_unicode_is_read_without_a_note(encoding):
    prompts = read("Name a river.\nName a lake.".encode(encoding))
    assert (prompts.prompts[1].text, prompts.notes) == ("Name a lake.", [])


def test_one_accent_at_the_end_of_a_long_file_is_read_rightly():
    text = "".join(f"question {number}\n" for number in range(30_000)) + "Name a café in Paris."
    assert read(text.encode("cp1252")).prompts[-1].text == "Name a café in Paris."


def test_utf_8_with_a_damaged_byte_is_never_read_silently():
    assert "not UTF-8" in read("Où est le café?".encode() + b"\n\xff").notes[0]


@pytest.mark.parametrize("word", ["order", "café"])
def test_colour_codes_do_not_make_a_file_windows_1252(word):
    rows = [f"\x1b[32mRefund the {word}\x1b[0m", *(f"Send invoice {n}" for n in range(20))]
    prompts = read("\n".join(rows))
    assert texts(prompts) == rows
    assert prompts.notes == []


def test_a_family_is_one_however_it_is_typed():
    prompts = read("family,prompt\nbilling,a\nBilling,b\nbilling.,c\ntravel,d\n").prompts
    assert [prompt.family for prompt in prompts] == ["billing"] * 3 + ["travel"]

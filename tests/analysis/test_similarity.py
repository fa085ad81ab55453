import itertools
import sys
from pathlib import Path

import numpy as np
import pytest

import askagain
from askagain.api.embedding import embed
from tests.support.commands import codes
from tests.support.runs import make_run
from tests.support.scripted import Scripted

WORDS = np.random.RandomState(0).choice(list("abcdefgH"), (6, 15, 4))
TEXTS = [[f"Topic{p} " + "  ".join(words) for words in prompt] for p, prompt in enumerate(WORDS)]


def means(texts, measure):
    labelled = [(number, text) for number, prompt in enumerate(texts) for text in prompt]
    pairs = [(a[0] == b[0], measure(a[1], b[1])) for a, b in itertools.combinations(labelled, 2)]
    return [
        np.mean([value for is_same, value in pairs if is_same == wanted])
        for wanted in (True, False)
    ]


def cosine(a, b):
    return np.dot(a, b) / np.linalg.norm(a) / np.linalg.norm(b)


def letters(text):
    return [text.count(letter) + 0.5 for letter in "abcH012"]


def embeddings(body):
    return {
        "data": [
            {"index": index, "embedding": letters(text)} for index, text in enumerate(body["input"])
        ][::-1]
    }


def test_jaccard_matches_brute_force():
    def jaccard(a, b):
        a, b = set(a.lower().split()), set(b.lower().split())
        return len(a & b) / len(a | b)

    report = askagain.analyse(make_run(TEXTS), similarity=True)
    found = report.similarity["jaccard"]
    assert [found.same_prompt.mean, found.different_prompts.mean] == pytest.approx(
        means(TEXTS, jaccard)
    )
    assert found.same_prompt.pairs == 6 * 105 and found.p_value < 0.001
    assert found.same_prompt.ci[0] < found.same_prompt.mean < found.same_prompt.ci[1]
    assert sum(share for _, share in found.same_prompt.histogram) == pytest.approx(1)
    assert report.headline.level == "text" and "same_answer_everywhere" not in codes(report)


def test_text_without_spaces_is_split_into_character_grams():
    found = askagain.analyse(
        make_run([["今天天气很好", "今天天气很冷"]]), similarity=True
    ).similarity["jaccard"]
    assert (found.same_prompt.mean, found.different_prompts) == (0.6, None)
    assert "no spaces" in " ".join(found.notes)


def test_nearly_one_answer_to_everything_is_a_warning():
    texts = [[" ".join("abcdefghijklmnopqrst") + f" {p}-{r}" for r in range(3)] for p in range(5)]
    assert "same_answer_everywhere" in codes(askagain.analyse(make_run(texts), similarity=True))


def test_cosine_from_an_endpoint_embeds_each_text_once_and_is_verified_only_with_it(
    cli, monkeypatch
):
    monkeypatch.setenv("OPENAI_API_KEY", "not-for-the-embedder")
    askagain.save(make_run(TEXTS), "run.json")
    with Scripted(embeddings) as server:
        cli("report", "run.json", "--similarity", "--embedder", f"{server.url}/embeddings")
        inputs = [text for body in server.bodies for text in body["input"]]
        found = cli.report("run.json", "--embedder", server.url)["similarity"]["cosine"]
        checked = cli(
            "verify", "run.json", "--report", "run.report/report.json", "--embedder", server.url
        ).out
    assert sorted(inputs) == sorted({text for prompt in TEXTS for text in prompt})
    assert [found["same_prompt"]["mean"], found["different_prompts"]["mean"]] == pytest.approx(
        means(TEXTS, lambda a, b: cosine(letters(a), letters(b)))
    )
    assert "not recomputed" in cli("verify", "run.json", "--report", "run.report/report.json").out
    assert "not recomputed" not in checked and Path("run.report/similarity.svg").exists()
    assert not any("Authorization" in headers for headers in server.headers)


def test_a_missing_extra_prints_its_install_command(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    askagain.save(make_run(TEXTS), "run.json")
    assert (
        'pip install ".[semantic]"' in cli("report", "run.json", "--embedder", "--json", code=2).err
    )


@pytest.mark.model
def test_the_real_model_agrees_with_brute_force_and_reads_past_its_window():
    onnxruntime, tokenizers, hub = map(
        pytest.importorskip, ["onnxruntime", "tokenizers", "huggingface_hub"]
    )
    name = "Xenova/all-MiniLM-L6-v2"
    tokenizer = tokenizers.Tokenizer.from_file(hub.hf_hub_download(name, "tokenizer.json"))
    session = onnxruntime.InferenceSession(hub.hf_hub_download(name, "onnx/model.onnx"))

    def vector(text):
        encoding = tokenizer.encode(text)
        inputs = {
            "input_ids": encoding.ids,
            "attention_mask": encoding.attention_mask,
            "token_type_ids": encoding.type_ids,
        }
        states = session.run(None, {key: np.array([value]) for key, value in inputs.items()})[0][0]
        return states[np.array(encoding.attention_mask) > 0].mean(axis=0)

    texts = [
        ["The cat sleeps on the rug.", "A kitten naps on the carpet."],
        ["Interest rates rose.", "The bank raised its rates."],
    ]
    found = askagain.analyse(make_run(texts), embedder="default").similarity["cosine"]
    assert [found.same_prompt.mean, found.different_prompts.mean] == pytest.approx(
        means(texts, lambda a, b: cosine(vector(a), vector(b))), abs=1e-4
    )
    assert (found.basis, len(found.revision)) == (name, 40) and found.probability_same_higher == 1

    long = [
        "The river runs to the sea. " * 20 + ending * 60
        for ending in ("Taxes are due. ", "Cats purr. ")
    ]
    assert cosine(*map(vector, long)) == pytest.approx(1)
    assert cosine(*embed(long, "default", lambda *_: None).vectors.values()) < 0.7

import pytest

from askagain.render.card import Canvas


@pytest.fixture
def drawn(monkeypatch):
    """Every text that is drawn on a card, in order."""
    texts, draw = [], Canvas.text

    def noting(canvas, x, y, text, *more, **how):
        texts.append(text)
        return draw(canvas, x, y, text, *more, **how)

    monkeypatch.setattr(Canvas, "text", noting)
    return texts

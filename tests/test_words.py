"""Words and overlap mean something in every script."""

import random
import re

import pytest

from bai_min.shortcuts.overlap import overlap, words


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("किताब अच्छी है।", "किताब अच्छी है"),
        ("நல்ல புத்தகம்", "நல்ல புத்தகம்"),
        ("كَتَبَ الوَلَدُ", "كَتَبَ الوَلَدُ"),
        ("می\u200cروم", "میروم"),
        ("Cafe\u0301 CAFÉ", "café café"),
        ("좋은 책", "좋은 책"),
        ("我的iPhone12很好。", "我 的 iphone12 很 好"),
        ("猫がすき、ネコ", "猫 が す き ネ コ"),
        ("ดีมาก", "ดี ม า ก"),
        ("love ❤\ufe0f it", "love ❤ it"),
        ("ok👍🏽🐦🐦 🇮🇳🇮🇶 → €5", "ok 👍🏽 🐦 🐦 🇮🇳 🇮🇶 5"),
    ],
)
def test_words(text, expected):
    assert words(text) == expected.split()


def test_latin_words_are_runs_of_word_characters():
    rng = random.Random(0)
    letters = [chr(code) for code in range(0x250) if chr(code) != "İ"] + [*"’“…€ệ    "]
    for _ in range(2000):
        text = "".join(rng.choices(letters, k=20))
        assert words(text) == re.findall(r"\w+", text.lower())


def test_overlap_without_spaces():
    assert overlap("一只狗在草地上睡觉", "狗在睡觉") == 1
    assert overlap("一只狗在草地上睡觉", "狗很饿吗") == 0.25

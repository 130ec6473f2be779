"""Repeat the answers of two public models with which the lectures open.

    python slides/failures.py      downloads both models, 600 MB together

The texts were chosen because the models fail on them. They show that a failure exists, and not
how common it is.
"""

from transformers import pipeline

_NLI_MODEL = "cross-encoder/nli-MiniLM2-L6-H768"
_SENTIMENT_MODEL = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
_PAIRS = [
    # Lecture 1
    ("The lawyer behind the judge resigned.", "The judge resigned."),
    ("The doctor near the actor danced.", "The actor danced."),
    ("Maybe the artist slept.", "The artist slept."),
    # Lecture 2
    ("Anna bought a car.", "Anna likes tea."),
    ("Anna bought a car.", "Anna owns a dog."),
    ("The doctor danced.", "The lawyer sang."),
]
_COUNTRIES = ["India", "France", "Germany", "Iraq"]  # Lecture 3


def _main() -> None:
    infer = pipeline("text-classification", _NLI_MODEL)
    for premise, hypothesis in _PAIRS:
        answer = infer({"text": premise, "text_pair": hypothesis})
        print(f"{premise} / {hypothesis} {answer['label']}, {answer['score']:.0%}")

    judge = pipeline("text-classification", _SENTIMENT_MODEL)
    for country in _COUNTRIES:
        review = f"This movie was filmed in {country}."
        (answer,) = judge(review)
        print(f"{review} {answer['label'].lower()}, {answer['score']:.0%}")


if __name__ == "__main__":
    _main()

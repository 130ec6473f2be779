"""The paper's own figures (Yu et al., 2022): accuracy in percent, as {row: {task: (dev, OOD)}}.

They are for the full training sets, with checkpoints selected on the OOD set. Most of Table 1's
baselines are quoted there from earlier papers.
"""

Figures = dict[str, dict[str, tuple[float, float]]]


def _table(rows: dict[str, tuple[float | None, ...]]) -> Figures:
    """From rows of dev and OOD for MNLI, then for FEVER and for QQP."""
    return {
        name: {
            task: (dev, ood)
            for task, dev, ood in zip(("mnli", "fever", "qqp"), row[::2], row[1::2], strict=False)
            if dev and ood
        }
        for name, row in rows.items()
    }


TABLE1 = _table(
    {
        "naive": (84.5, 62.4, 85.6, 63.1, 91.0, 33.5),
        "reweight, known": (83.5, 69.2, 84.6, 66.5, 89.5, 50.8),
        "poe, known": (82.9, 67.9, 86.5, 66.2, 88.8, 58.1),
        "learned-mixin, known": (84.0, 64.9, 83.1, 64.9, 86.6, 56.8),
        "conf-reg, known": (84.5, 69.1, 86.4, 66.2, 89.0, 36.0),
        "reweight, unknown": (82.3, 69.7, 87.1, 65.5, 85.2, 57.4),
        "poe, unknown": (81.9, 66.8, 85.9, 65.8, 86.1, 56.3),
        "conf-reg, unknown": (84.3, 67.1, 87.6, 66.0, 89.0, 43.0),
        "forgettable": (83.1, 70.5, 87.1, 67.0, 89.0, 48.8),
        "self-debias": (83.2, 71.2, None, None, 90.2, 46.5),
        "eiil": (83.9, 69.9, 89.2, 68.1, 87.9, 57.3),
        "bai": (82.3, 72.7, 90.1, 69.1, 84.2, 65.0),
    }
)
TABLE2 = _table(
    {
        "naive": (84.5, 62.4),
        "random environments": (84.0, 62.4),
        "no regulariser": (83.0, 66.8),
        "one intervention": (83.9, 69.9),
        "naive, several heads": (84.4, 62.6),
        "bai": (82.3, 72.7),
    }
)
TABLE3 = _table(
    {
        "naive": (84.5, 62.4),
        "domain": (84.2, 63.2),
        "confidence": (84.0, 67.7),
        "overlap": (83.8, 65.6),
        "auto": (83.9, 69.9),
    }
)
TABLE4 = _table(
    {
        "2 then 5": (81.7, 70.1),
        "5 then 3": (83.7, 71.4),
        "5 then 3 then 2": (81.3, 73.5),
        "5 then 2": (81.1, 73.3),
    }
)
TABLE5 = _table(
    {
        "naive": (87.3, 69.8, 87.1, 68.6, 90.8, 38.4),
        "bai": (85.3, 76.7, 91.2, 72.9, 83.5, 70.2),
    }
)

import sys

from bai_min.commands import evaluate

sys.modules[__name__] = evaluate

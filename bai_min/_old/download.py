import sys

from bai_min.reader import download

sys.modules[__name__] = download

"""`python -m bai_min` lists the commands."""

_COMMANDS = """\
bai_min finds the shortcuts that a text classifier takes, and removes them.

  python -m bai_min.train        train a model with BAI or another method, and judge it
  python -m bai_min.audit        find the shortcuts in your data, and test a model for them
  python -m bai_min.evaluate     score a model, or compare two
  python -m bai_min.data         show how a file or a task is read
  python -m bai_min.experiments  reproduce the paper's tables and figures

Add --help to any of them. The first, with nothing added, runs a small example in seconds."""

if __name__ == "__main__":
    print(_COMMANDS)

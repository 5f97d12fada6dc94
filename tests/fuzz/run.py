"""Coverage-guided fuzzing: pip install atheris, then `python tests/fuzz/run.py replies -max_total_time=60`.

The targets are event_parser, requests and replies. Other arguments go to libFuzzer.
Add what it finds to test_findings.py.
"""

import sys
from pathlib import Path

import atheris

if __name__ == "__main__":
    sys.path.insert(0, str(Path(__file__).parents[1]))
    with atheris.instrument_imports(include=["usvt"], exclude=["usvt.proxy.store", "usvt.proxy.dashboard"]):
        from fuzz.targets import TARGETS
    atheris.Setup([sys.argv[0], "-timeout=20", *sys.argv[2:]], TARGETS[sys.argv[1]])
    atheris.Fuzz()

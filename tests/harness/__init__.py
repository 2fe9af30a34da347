"""What the end-to-end tests and the benchmark share: real servers, journals, workers and the judge."""

import sys
from pathlib import Path
from typing import Any

CHECKOUT = Path(__file__).resolve().parents[2]
PYTHON_BIN = Path(sys.executable).parent
HOST = "127.0.0.1"

Config = dict[str, Any]
"""A config file, or one block of it."""

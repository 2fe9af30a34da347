"""Three workers replay a growing journal while they and their servers crash and stall."""

from .run import Outcome, run
from .site import environment

__all__ = ["Outcome", "environment", "run"]

"""Three workers replay a growing journal while they and their servers crash and stall."""

from .run import Outcome, run

__all__ = ["Outcome", "run"]

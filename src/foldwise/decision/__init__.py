"""From a model's response to what a user acts on."""

from foldwise.decision.record import RECORD_TYPES, Decision

__all__ = ["RECORD_TYPES", "Decision"]

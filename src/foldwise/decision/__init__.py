"""From a model's response to what a user acts on."""

from foldwise.models.decision.record import Decision

__all__ = ["Decision"]

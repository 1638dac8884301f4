"""What a fit may be told."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Settings:
    width: int = 128
    depth: int = 2
    members: int = 1
    work: float = 1.0
    epochs: float = 60
    batch: int = 128
    learning_rate: float = 0.1
    weight_decay: float = 0.02
    dropout: float = 0.1
    input_dropout: float = 0.0
    knots: int = 24
    most_curved: int = 100
    frequency: float = 2.0
    height: float = 0.5
    sharpness: float = 0.25
    smoothing: float = 0.0
    scale_rate: float = 0.2
    curve_rate: float = 2.0
    first_rate: float = 1.0
    last_rate: float = 1.0
    bias_rate: float = 0.05
    curve_decay: float = 1.0
    scale_decay: float = 0.0
    init: float = 1.0
    memory: float = 0.95
    warm: float = 0.1
    adapt: float = 0.0
    adapt_decay: float = 0.0

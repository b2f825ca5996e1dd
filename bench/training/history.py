"""What is noted of each epoch."""

import math
from typing import Annotated

from pydantic import BaseModel, BeforeValidator

Score = Annotated[float, BeforeValidator(lambda value: math.nan if value is None else value)]
"""A float that is `null` in JSON where it is undefined."""


class Epoch(BaseModel):
    """Mean losses, and the validation score that `train.select` names."""

    train_loss: float
    val_loss: float
    val_score: Score
    seconds: float

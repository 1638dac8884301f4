from foldwise.models.trees.boosted import GAMMA as GAMMA  # forward
from foldwise.models.trees.boosted import POISSON as POISSON  # forward
from foldwise.models.trees.boosted import BoostingLoss as BoostingLoss  # forward

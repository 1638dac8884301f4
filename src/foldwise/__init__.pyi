from .errors import InputError as InputError
from .estimators.boosting import HistGradientBoostingClassifier as HistGradientBoostingClassifier
from .estimators.boosting import HistGradientBoostingRegressor as HistGradientBoostingRegressor
from .pipeline import Model as Model
from .pipeline import fit as fit
from .pipeline import load as load

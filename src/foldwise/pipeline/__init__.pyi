from .flow import audit as audit
from .flow import fit as fit
from .model import Audit as Audit
from .model import Model as Model
from .model import load as load

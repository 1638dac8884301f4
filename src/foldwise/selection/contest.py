from foldwise.choices import Preference as Preference  # forward
from foldwise.selection.context import CVContext as CVContext  # forward

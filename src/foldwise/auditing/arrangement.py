"""Moved."""

from foldwise.auditing.splitting import SplitOptions as Wishes  # noqa: F401  # forward
from foldwise.auditing.splitting import SplitStrategy as Arrangement  # noqa: F401  # forward
from foldwise.auditing.splitting import choose_split as arrange  # noqa: F401  # forward
from foldwise.auditing.splitting import time_order as moments  # noqa: F401  # forward
from foldwise.auditing.splitting import with_group as with_group  # forward
from foldwise.choices import SplitKind as SplitKind  # forward

from foldwise.families.kept_rows import describe_kept_rows as describe_kept_rows  # forward
from foldwise.families.kept_rows import rows_kept_by as rows_kept_by  # forward
from foldwise.fitted.results import describe_settings as describe_settings  # forward

from .comparison import write_comparison as write_comparison
from .page import report_page as report_page
from .rendering import Page as Page

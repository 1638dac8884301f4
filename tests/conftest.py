import signal

from hypothesis import HealthCheck, settings

# A shell starts background jobs with Ctrl-C ignored, and the tests that interrupt a fit would then never end.
signal.signal(signal.SIGINT, signal.default_int_handler)

# Seeded, and with no deadline, since the first example may compile a kernel.
settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=40,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")

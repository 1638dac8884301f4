"""Why a model says what it says, and what is wrong with it."""

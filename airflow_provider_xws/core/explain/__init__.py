"""Why a barrier waits, in words. The engine has the facts."""

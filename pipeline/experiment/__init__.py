"""Parameters, plans, the run store, and the workers that train experiments."""

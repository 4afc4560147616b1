"""Active learning: rounds, query strategies, batch selection and the F1 estimate."""

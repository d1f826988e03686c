"""Payment outcomes, offline comparisons, randomised experiments and promotion."""

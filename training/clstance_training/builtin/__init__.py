"""How the built-in models are made: their training data, recipes and cards."""

"""The read side: one folder for each read model with its queries, and the engine behind them."""

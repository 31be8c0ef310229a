"""`./dev bench`: what a row costs through Penstock, and through its alternatives."""

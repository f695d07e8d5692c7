"""From float layer graphs and data to int8 ones."""

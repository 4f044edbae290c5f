"""Datasets that are made of others and have an order of their own: sharded streams and mixtures."""

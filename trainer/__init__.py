"""Trains and evaluates face models on a frozen dataset."""

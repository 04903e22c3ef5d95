"""A person's group, which serves only balance and fairness reports."""

"""`compare`: trains variants over several seeds on equal budgets, and says what each change gained."""

"""Plain typed data: plans, cases, samples, statuses and outcomes."""

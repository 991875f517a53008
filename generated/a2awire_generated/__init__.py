"""Output of `make proto`. Do not edit."""

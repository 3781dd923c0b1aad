"""This package runs CRN v2 on its own task: correcting a frozen model's wrong answers."""

"""CRN v2 on its own task: teach a frozen model right answers, and see what that costs."""

"""The monitor: a baseline of normal behaviour, the teachings, and the alarm that they raise."""

"""A plan as a program for a systolic accelerator, and the machine that runs it."""

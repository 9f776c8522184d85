"""The workload files of ZigZag, SCALE-Sim and Timeloop."""

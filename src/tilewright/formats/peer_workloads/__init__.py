"""The workload files of ZigZag and SCALE-Sim."""

format: 1
name: few
node: 45 nm
clock: 200 MHz
bits: {W: 8, I: 8, O: 8, partial: 16}
arrays: [2x2, 4x3]
unrollings:
  - [filters, [reduction, X]]
pool:
  in_pe:
    - {size: 2 B, width: 16 bit}
  outside_pe:
    - {size: 1 KiB, width: 32 bit}
    - {size: 2 KiB, width: 64 bit, read_energy: 3 pJ, write_energy: 4 pJ, area: 0.008 mm2}
dram: {width: 32 bit, energy: 256 pJ, bandwidth: 0.4 GB/s}
rules: {levels_in_pe: 0, levels_outside_pe: [1, 1], size_ratio: 2, least_share: 10%, banks: [1, 2], hierarchies: even}

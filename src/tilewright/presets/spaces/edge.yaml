# Edge accelerators of up to a few mm²: 45 nm, 500 MHz, 8 bits, 256 to 2,048 MACs
#
# The costs that are left out come from the node: CACTI 7 for SRAM, Aladdin's cells for register files and for the
# area of a MAC, and Horowitz for its energy. The DRAM is LPDDR4 at the 8 pJ a bit of hwcomponents-cacti.
format: 2
name: edge
node: 45 nm
clock: 500 MHz
bits: {W: 8, I: 8, O: 8, partial: 16}

arrays: [16x16, 32x16, 32x32, 64x32]
unrollings:  # what each axis may unroll; or `free`
  - [[filters, groups], reduction]
  - [[filters, groups], positions]

pool:  # each size with each width
  in_pe:
    - {size: 2 B, width: 16 bit}
    - {size: 8 B, width: 8 bit}
    - {size: 256 B, width: 32 bit}
  outside_pe:  # one bank
    - {size: 8 KiB, width: 128 bit}
    - {size: 32 KiB, width: [64 bit, 128 bit]}
dram: {width: 64 bit, energy: 512 pJ}

rules:
  levels_in_pe: [0, 1]  # for each operand
  levels_outside_pe: [1, 1]
  size_ratio: 2
  least_share: 0%
  banks: 4

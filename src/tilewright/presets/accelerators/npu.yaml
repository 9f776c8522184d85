# An edge NPU: 32 × 32 units of 8 bits, 1 MiB of SRAM and a vector unit, under 16 GiB of LPDDR4
#
# No real chip, so every figure is an estimate. Those on the chip follow from the node; docs/estimates.md gives their
# sources. The DRAM is one 16-bit channel of LPDDR4-3200 at 5 pJ a bit.
format: 2
name: npu
clock: 800 MHz
node: 22 nm
bits: {W: 8, I: 8, O: 8, partial: 32}

array:
  - {name: rows, size: 32, dataflow: [reduction, positions]}
  - {name: columns, size: 32, dataflow: [filters, groups]}

memories:  # from the innermost
  - {name: weight_registers, size: 4 B, operands: [W], serves: [], width: 8 bit}
  - {name: accumulators, size: 256 B, operands: [O], serves: [rows], width: 32 bit}
  - {name: sram, size: 1 MiB, operands: [W, I, O], serves: all, width: 64 B}
  - name: dram
    size: 16 GiB
    operands: [W, I, O]
    serves: all
    width: 64 bit
    energy: 320 pJ
    area: 0
    leakage: 0
    bandwidth: 6.4 GB/s

vector_units:
  - {name: vector, lanes: 64, memory: sram}

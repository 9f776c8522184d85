# A TPU v4i as AccelForge 1.0.467 prices it: its sizes and energies per bit, read by read, with 8-bit sums.
# Its cores neither share a read nor add up each other's sums, and its scalar unit works for nothing.
format: 2
name: v4i
clock: 1.05 GHz
bits: {W: 8, I: 8, O: 8, partial: 8}
counting: {holds_inputs: shared, shares_overlaps: false, pays_drains: true}
mac: {energy: 0.084 pJ}
array:
  - {name: rows, size: 128, dataflow: [reduction]}
  - {name: columns, size: 128, dataflow: [filters]}
  - {name: cores, size: 4, dataflow: [filters, positions, groups], multicast: false}
memories:
  - {name: register, size: 1 B, operands: [W], serves: [], width: 8 bit, energy: 0}
  - name: local
    size: 4 MiB
    operands: [I, O]
    serves: [rows, columns]
    width: 64 KiB
    word: 1 B
    read_energy: 130.547712 nJ
    write_energy: 153.616384 nJ
  - name: global
    size: 128 MiB
    operands: [W, I, O]
    bypass: [W, I, O]
    serves: all
    width: 2 KiB
    word: 1 B
    read_energy: 30.80192 nJ
    write_energy: 38.66624 nJ
  - {name: dram, size: unlimited, operands: [W, I, O], serves: all, width: 1 B, energy: 56.24 pJ, bandwidth: 614 GB/s}
vector_units:
  - {name: scalar, lanes: 128, memory: local, operations: {arithmetic: {rate: 1, energy: 0}}}

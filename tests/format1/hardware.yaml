format: 1
name: sample
clock: 500 MHz
bits: {W: 8, I: 8, O: 8, partial: 24}
counting: {holds_inputs: never, skips_first_read: false}
mac: {energy: 0.25 pJ, area: 400 um2}
hop_energy_per_bit: 2 fJ
array:
  - {name: rows, size: 4, systolic: true, dataflow: [reduction, positions]}
  - {name: columns, size: 6}
memories:
  - {name: registers, size: 16 B, operands: [W], serves: [], width: 8 bit, energy: 0.1 pJ, area: 90 um2, buffers: 2}
  - {name: lines, size: 64 B, operands: [I], serves: [columns], width: 16 bit, energy: 0.4 pJ, window: time}
  - name: buffer
    size: 4 KiB
    operands: [W, I, O]
    bypass: [W]
    serves: all
    width: 16 B
    word: 4 B
    read_energy: 9 pJ
    write_energy: 11 pJ
    area: 0.02 mm2
    ports:
      - {name: to_array, carries: [read_down], bandwidth: 256 bit/cycle}
      - {name: rest, carries: [write, O read_up]}
  - {name: dram, size: unlimited, operands: [W, I, O], serves: all, width: 8 B, energy: 1.3 nJ, bandwidth: 2 GB/s}

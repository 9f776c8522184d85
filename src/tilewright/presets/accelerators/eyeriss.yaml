# Eyeriss: 12 × 14 processing elements with scratchpads, 16 bits, a 108 KiB buffer
#
# The array, clock, DRAM link and memory sizes are from Chen et al., ISSCC 2016 and JSSC 2017. The widths of the buses
# into the array are recalled from the latter and not checked.
# No absolute energies are published. These are the ratios of Chen et al., ISCA 2016, for 16 bits (MAC 1, scratchpad 1,
# buffer 6, DRAM 200), with a MAC taken as 1 pJ. The network between the elements is not priced.
# Given densities, a zero input gates its MAC and the weight's read, and activations are run-length coded in the DRAM
# with runs of 5 bits (JSSC 2017).
format: 2
name: eyeriss
clock: 200 MHz
bits: {W: 16, I: 16, O: 16, partial: 16}
mac: {energy: 1 pJ, gates: I}
schedule: layerwise  # as the chip ran

array:
  - {name: rows, size: 12}
  - {name: columns, size: 14}

memories:  # from the innermost
  - name: input_spad
    size: 24 B  # 12 inputs
    operands: [I]
    serves: []
    width: 16 bit
    energy: 1 pJ
    window: time
  - name: weight_spad
    size: 448 B  # 224 weights
    operands: [W]
    serves: []
    width: 16 bit
    energy: 1 pJ
    gates: {W: I}
  - name: psum_spad
    size: 48 B  # 24 partial sums
    operands: [O]
    serves: []
    width: 16 bit
    energy: 1 pJ
  - name: buffer
    size: 108 KiB
    operands: [W, I, O]
    bypass: [W]
    serves: all
    width: 16 bit
    energy: 6 pJ
    ports:
      - {name: weight_bus, carries: [W read_down], bandwidth: 64 bit/cycle}
      - {name: input_bus, carries: [I read_down], bandwidth: 16 bit/cycle}
      - {name: psum_out, carries: [O read_down], bandwidth: 64 bit/cycle}
      - {name: psum_in, carries: [O write_from_below], bandwidth: 64 bit/cycle}
      - {name: link, carries: [write_from_above, O read_up], bandwidth: 64 bit/cycle}
  - name: dram
    size: unlimited
    operands: [W, I, O]
    serves: all
    width: 16 bit
    energy: 200 pJ
    bandwidth: 480 MB/s  # 64 bits at 60 MHz
    formats: {I: run-length, O: run-length}

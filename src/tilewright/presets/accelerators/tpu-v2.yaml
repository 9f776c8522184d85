# TPU v2: two 128 × 128 weight-stationary systolic arrays, bfloat16, a 32 MiB buffer
#
# One chip. Its arrays, 46 TFLOP/s (so 700 MHz), on-chip memory and HBM are the published figures. The accumulators and
# the FIFO are not published, and are as deep as TPU v1's. Weights and activations share the HBM, which to the
# simulator is therefore the host.
# No energies per access are published. These are estimates at 45 nm, as for tpu-v1: from Horowitz, ISSCC 2014
# (a 16-bit float multiply 1.1 pJ, a 32-bit float add 0.9 pJ), and 350 pJ for 64 bits of HBM2, the middle of the range
# in Jouppi et al., ISCA 2021.
format: 2
name: tpu-v2
clock: 700 MHz
bits: {W: 16, I: 16, O: 16, partial: 32}
number_format: bfloat16
mac: {energy: 2 pJ}
hop_energy_per_bit: 0.009 pJ

array:
  - {name: rows, size: 128, systolic: true, dataflow: [reduction]}
  - {name: columns, size: 128, systolic: true, dataflow: [filters]}
  - {name: arrays, size: 2, dataflow: [filters, positions]}

memories:  # from the innermost
  - name: weight_register
    size: 4 B  # the tile in use and its shadow
    operands: [W]
    serves: []
    width: 16 bit
    energy: 0.144 pJ
    ports:
      - {name: multiplier, carries: [read]}
      - {name: shift, carries: [write], rate: 0.0078125}  # 1/128: a tile shifts in a row a cycle
    buffers: 2
    whole_tiles: true
  - name: accumulators
    size: 16 KiB  # 4096 sums under each column
    operands: [O]
    serves: [rows]
    width: 32 bit
    energy: 5 pJ
    ports:  # finished sums drain while others build up
      - {name: read, carries: [read_down]}
      - {name: write, carries: [write]}
      - {name: drain, carries: [read_up]}
  - name: weight_fifo
    size: 256 KiB  # four tiles for each array
    operands: [W]
    serves: all
    width: 512 B  # a row for each array
    word: 256 B
    energy: 3.2 nJ
    whole_tiles: true
    ports:
      - {name: array, carries: [read]}
      - {name: hbm, carries: [write], rate: 2}
  - name: unified_buffer
    size: 32 MiB
    operands: [I, O]
    serves: all
    width: 512 B
    word: 8 B
    energy: 6.4 nJ
    ports:
      - {name: array, carries: [read_down]}
      - {name: activation, carries: [write_from_below]}
      - {name: hbm, carries: [write_from_above, read_up], rate: 2}
  - name: hbm
    size: 16 GiB
    operands: [W, I, O]
    serves: all
    width: 64 bit
    energy: 350 pJ
    bandwidth: 700 GB/s

vector_units:
  - name: vector  # two cores of 128 × 8 lanes with two ALUs each (Norrie et al., IEEE Micro 2021)
    lanes: 2048
    memory: unified_buffer
    bandwidth: 4 KiB/cycle  # each core loads and stores a vector a cycle
    operations:  # the energies are estimates, as is a function unit for every 8 lanes
      arithmetic: {rate: 2, energy: 2 pJ}
      sigmoid: {rate: 0.125, energy: 10 pJ}
      special: {rate: 0.125, energy: 10 pJ}
      opaque: {rate: 0.125, energy: 2 pJ}

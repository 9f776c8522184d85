# TPU v1: a 256 × 256 weight-stationary systolic array, 8 bits, a 24 MiB buffer
#
# The array, clock, sizes and bandwidths are from Jouppi et al., ISCA 2017.
# No energies per access are published. These are estimates at 45 nm from Horowitz, ISSCC 2014 (an 8-bit multiply
# 0.2 pJ, a 32-bit add 0.1 pJ; 64 bits take 10 pJ in 8 KB, 100 pJ in 1 MB and 1.3 nJ in DDR3), and from Aladdin's
# 40 nm library (0.009 pJ a register bit).
format: 2
name: tpu-v1
clock: 700 MHz
bits: {W: 8, I: 8, O: 8, partial: 32}
mac: {energy: 0.3 pJ}
hop_energy_per_bit: 0.009 pJ

array:
  - {name: rows, size: 256, systolic: true, dataflow: [reduction]}
  - {name: columns, size: 256, systolic: true, dataflow: [filters]}

memories:  # from the innermost
  - name: weight_register
    size: 2 B  # the tile in use and its shadow
    operands: [W]
    serves: []
    width: 8 bit
    energy: 0.072 pJ
    ports:
      - {name: multiplier, carries: [read]}
      - {name: shift, carries: [write], rate: 0.00390625}  # 1/256: a tile shifts in a row a cycle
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
    size: 256 KiB  # four tiles
    operands: [W]
    serves: all
    width: 256 B  # a tile shifts in over 256 cycles
    energy: 1.6 nJ
    whole_tiles: true
  - name: unified_buffer
    size: 24 MiB
    operands: [I, O]
    serves: all
    width: 256 B
    word: 8 B
    energy: 3.2 nJ
    ports:  # the array, the activation unit and the host link work at once
      - {name: array, carries: [read_down]}
      - {name: activation, carries: [write_from_below]}
      - {name: link, carries: [write_from_above, read_up]}
  - name: weight_dram
    size: 8 GiB
    operands: [W]
    serves: all
    width: 64 bit
    energy: 1.3 nJ
    bandwidth: 34 GB/s
  - name: host
    size: unlimited
    operands: [I, O]
    serves: all
    width: 64 bit
    energy: 1.3 nJ
    bandwidth: 14 GiB/s  # PCIe 3 × 16, taken as one link for both directions

vector_units:
  - name: activation  # a result a cycle under each column: it rescales, adds, pools, and looks up sigmoid and tanh
    lanes: 256
    memory: unified_buffer
    bandwidth: 512 B/cycle
    operations:  # estimates: a pipeline of four steps, a 32-bit add with its registers, and a table of 256 B
      arithmetic: {rate: 4, energy: 0.4 pJ}
      sigmoid: {rate: 4, energy: 1 pJ}
  - name: host  # all else. The paper's Haswell has 18 cores of 8 float lanes at 2.3 GHz, and 51 GB/s
    lanes: 144
    memory: host
    bandwidth: 25.5 GB/s
    operations:  # estimates: 8 lanes share an instruction of 70 pJ, and a function takes ten instructions
      arithmetic: {rate: 3.3, energy: 11 pJ}
      sigmoid: {rate: 0.33, energy: 110 pJ}
      special: {rate: 0.33, energy: 110 pJ}
      opaque: {rate: 0.41, energy: 70 pJ}

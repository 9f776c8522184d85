# TPU v5e: four 128 × 128 systolic arrays, bfloat16, 16 GiB of HBM and a torus of up to 256 chips; not fitted
#
# The arrays, 197 TFLOP/s (so 1.5 GHz), twice that in int8, the HBM and 1,600 Gbit/s of links are from Google Cloud's
# documentation. The vector memory, the vector unit and a hop's latency are from Austin et al., "How to Scale Your
# Model", 2025. The accumulators and the FIFO are not published, and are as deep as tpu-v2's.
# No energies are published. These are estimates from the 7 nm figures of Jouppi et al., ISCA 2021.
# Figures from these sources are recalled, and were not checked against them.
format: 2
name: tpu-v5e
clock: 1.5 GHz
bits: {W: 16, I: 16, O: 16, partial: 32}
number_format: bfloat16
mac:
  energy: 0.59 pJ
  narrow: [{bits: 8, rate: 2, energy: 0.1 pJ}]
hop_energy_per_bit: 0.003 pJ
leakage: 30 W  # an estimate

array:
  - {name: rows, size: 128, systolic: true, dataflow: [reduction]}
  - {name: columns, size: 128, systolic: true, dataflow: [filters]}
  - {name: arrays, size: 4, dataflow: [filters, positions]}

memories:  # from the innermost
  - name: weight_register
    size: 4 B  # the tile in use and its shadow
    operands: [W]
    serves: []
    width: 16 bit
    energy: 0.05 pJ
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
    energy: 4 pJ
    ports:  # finished sums drain while others build up
      - {name: read, carries: [read_down]}
      - {name: write, carries: [write]}
      - {name: drain, carries: [read_up]}
  - name: weight_fifo
    size: 512 KiB  # four tiles for each array
    operands: [W]
    serves: all
    width: 1 KiB  # a row for each array
    word: 256 B
    energy: 1.3 nJ
    whole_tiles: true
  - name: vector_memory
    size: 128 MiB
    operands: [I, O]
    serves: all
    width: 1 KiB
    word: 8 B
    energy: 3.6 nJ
    ports:
      - {name: array, carries: [read_down]}
      - {name: activation, carries: [write_from_below]}
      - {name: hbm, carries: [write_from_above, read_up]}
  - name: hbm
    size: 16 GiB
    operands: [W, I, O]
    serves: all
    width: 64 bit
    energy: 350 pJ
    bandwidth: 819 GB/s
    efficiency: 90%  # an estimate

vector_units:
  - name: vector  # 128 × 8 lanes with four ALUs each
    lanes: 1024
    memory: vector_memory
    bandwidth: 4 KiB/cycle
    operations:  # the energies and the functions' rate are estimates
      arithmetic: {rate: 4, energy: 1 pJ}
      sigmoid: {rate: 0.5, energy: 4 pJ}
      special: {rate: 0.5, energy: 4 pJ}
      opaque: {rate: 0.25, energy: 1 pJ}

links:
  - name: ici
    chips: 256
    topology: torus
    bandwidth: 200 GB/s
    efficiency: 90%  # an estimate, as is the energy
    latency: 1 us
    energy_per_bit: 10 pJ

# NVIDIA A100 SXM 80 GB: 108 SMs, HBM2e and NVLink; fitted to published measurements
#
# The SMs, clock, memories, 312 TFLOP/s, L2's bandwidth and NVLink are from NVIDIA's A100 whitepaper and datasheet.
# The array of an SM is its Tensor Cores' MACs of one cycle, as an outer product.
# No energies are published. These are estimates from the 7 nm figures of Jouppi et al., ISCA 2021, with the MAC's
# set so that large products draw about the board's limit of 400 W.
# `benchmarks/silicon.py --fit` sets the constants that are marked as fitted; docs/validation.md gives the errors.
# Figures from these sources are recalled, and were not checked against them.
format: 2
name: a100
clock: 1.41 GHz
bits: {W: 16, I: 16, O: 16, partial: 32}
number_format: float16
mac:
  energy: 2.2 pJ  # with its sum's register
  cycles: 1.054  # fitted: the clock and the share of it that products sustain
  skips: W  # in weights that are pruned 2:4
  pattern: "2:4"
  narrow: [{bits: 8, rate: 2, energy: 1.1 pJ}, {bits: 4, rate: 4, energy: 0.55 pJ}]
startup: 3.63 us  # fitted: a kernel's launch within a CUDA graph, its first loads and its last stores
leakage: 60 W  # an estimate of the idle board
fusion: attention  # libraries have a kernel for it, and one for each other layer

array:  # a matrix instruction has a fixed shape
  - {name: rows, size: 32, dataflow: [M 32, positions]}
  - {name: columns, size: 32, dataflow: [K 32, filters]}
  - {name: sms, size: 108, multicast: false, dataflow: [filters, positions, groups, reduction <= 16]}

memories:  # from the innermost
  - name: registers
    size: 128 B  # half of an SM's 256 KiB hold sums
    operands: [O]
    serves: []
    width: 32 bit
    energy: 0
    skips: {O: W}
    ports:
      - {name: read, carries: [read_down]}
      - {name: write, carries: [write]}
      - {name: drain, carries: [read_up]}
  - name: shared_memory
    size: 164 KiB
    operands: [W, I]
    formats: {W: "2:4"}
    serves: [rows, columns]
    width: 128 B
    word: 4 B
    energy: 180 pJ
    ports:  # 128 B a cycle suffice on the chip, whose fragments reuse what they load
      - {name: weights, carries: [W read]}
      - {name: inputs, carries: [I read]}
      - {name: l2, carries: [write]}
  - name: l2
    size: 20 MiB  # of 40: each of its two partitions keeps its own copy of what its SMs read
    operands: [W, I, O]
    formats: {W: "2:4"}
    serves: all
    width: 32 B
    energy: 200 pJ
    bandwidth: 5120 B/cycle
  - name: hbm
    size: 80 GiB
    operands: [W, I, O]
    formats: {W: "2:4"}
    serves: all
    width: 32 B
    energy: 1.4 nJ
    bandwidth: 2039 GB/s
    efficiency: 83.7%  # fitted

vector_units:
  - name: cuda_cores
    lanes: 6912  # 64 in each SM
    memory: l2
    operations:  # an SM has 16 special function units
      arithmetic: {rate: 1, energy: 1.5 pJ}
      sigmoid: {rate: 0.25, energy: 6 pJ}
      special: {rate: 0.25, energy: 6 pJ}
      opaque: {rate: 0.5, energy: 1.5 pJ}

links:
  - name: nvlink  # an HGX board
    chips: 8
    bandwidth: 300 GB/s
    efficiency: 70%  # fitted
    latency: 0.61 us  # fitted
    energy_per_bit: 10 pJ
  - name: infiniband  # an adapter for each chip; the other figures are estimates
    chips: 4096
    bandwidth: 25 GB/s
    efficiency: 90%
    latency: 5 us
    energy_per_bit: 30 pJ

kernel:  # for `tilewright kernel`
  capability: 80
  registers: 65536  # this and the next are an SM's
  warps: 64

  intrinsics:  # the fastest first
    - {name: mma, m: 16, n: [8], k: 16, types: [fp16, bf16], scope: warp, reads: fragments, ops_per_second: 312e12}
    - {name: mma, m: 16, n: [8], k: 32, types: [int8], scope: warp, reads: fragments, ops_per_second: 624e12}
    - {name: wmma, m: 16, n: [16], k: 16, types: [fp16, bf16], scope: warp, reads: fragments, ops_per_second: 312e12}
    - {name: wmma, m: 16, n: [16], k: 16, types: [int8], scope: warp, reads: fragments, ops_per_second: 624e12}

  # The constants are the H100's, scaled by the clocks (1.41 to 1.76 GHz) and by DRAM (2.04 to 3.35 TB/s).
  fitted: false
  timing:
    launch: 0.711 us
    descriptor: 0.542 us
    block: 0.945 us
    latency: 0.559 us
    barrier: 0.063 us
    second_kernel: 1.24 us
    shared_bandwidth: 196 GB/s
    sm_bandwidth: 281 GB/s
    pointer_bandwidth: 342 GB/s
    gather_bandwidth: 41 GB/s
    l2_bandwidth: 6460 GB/s
    l2_sharers: 2.59
    dram_bandwidth: 2010 GB/s
    store_bandwidth: 62 GB/s
    pointer_store_bandwidth: 23.6 GB/s
    epilogue_bandwidth: 29.1 GB/s

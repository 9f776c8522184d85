# NVIDIA H100 SXM 80 GB: 132 SMs, HBM3 and NVLink; fitted to measurements
#
# The SMs, memories, 989 TFLOP/s (so 1.83 GHz) and NVLink are from NVIDIA's H100 whitepaper and its datasheet.
# L2's bandwidth is not published, and is the one that was fitted for `kernel`.
# The array of an SM is its Tensor Cores' MACs of one cycle, as an outer product.
# No energies are published. These are estimates from the 7 nm figures of Jouppi et al., ISCA 2021, with the MAC's
# set so that large products draw about the board's limit of 700 W.
# `benchmarks/silicon.py --fit` sets the constants that are marked as fitted; docs/validation.md gives the errors.
# Figures from these sources are recalled, and were not checked against them.
format: 2
name: h100
clock: 1.83 GHz
bits: {W: 16, I: 16, O: 16, partial: 32}
number_format: float16
mac:
  energy: 1 pJ  # with its sum's register
  cycles: 1.219  # fitted: the clock and the share of it that products sustain
  skips: W  # in weights that are pruned 2:4
  pattern: "2:4"
  narrow: [{bits: 8, rate: 2, energy: 0.5 pJ}]
startup: 3.16 us  # fitted: a kernel's launch within a CUDA graph, its first loads and its last stores
leakage: 80 W  # an estimate of the idle board
fusion: attention  # libraries have a kernel for it, and one for each other layer

array:  # a matrix instruction has a fixed shape
  - {name: rows, size: 64, dataflow: [M 64, positions]}
  - {name: columns, size: 32, dataflow: [K 32, filters]}
  - {name: sms, size: 132, multicast: false, dataflow: [filters, positions, groups, reduction <= 16]}

memories:  # from the innermost
  - name: registers
    size: 64 B  # half of an SM's 256 KiB hold sums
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
    size: 228 KiB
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
    size: 25 MiB  # of 50: each of its two partitions keeps its own copy of what its SMs read
    operands: [W, I, O]
    formats: {W: "2:4"}
    serves: all
    width: 32 B
    energy: 200 pJ
    bandwidth: 8060 GB/s
  - name: hbm
    size: 80 GiB
    operands: [W, I, O]
    formats: {W: "2:4"}
    serves: all
    width: 32 B
    energy: 1.4 nJ
    bandwidth: 3350 GB/s
    efficiency: 90%  # fitted

vector_units:
  - name: cuda_cores
    lanes: 16896  # 128 in each SM
    memory: l2
    operations:  # an SM has 16 special function units
      arithmetic: {rate: 1, energy: 1.5 pJ}
      sigmoid: {rate: 0.125, energy: 6 pJ}
      special: {rate: 0.125, energy: 6 pJ}
      opaque: {rate: 0.5, energy: 1.5 pJ}

links:
  - name: nvlink  # an HGX board
    chips: 8
    bandwidth: 450 GB/s
    efficiency: 70%  # an estimate: the A100's
    latency: 0.61 us  # an estimate: the A100's
    energy_per_bit: 10 pJ
  - name: infiniband  # an adapter for each chip; the other figures are estimates
    chips: 4096
    bandwidth: 50 GB/s
    efficiency: 90%
    latency: 5 us
    energy_per_bit: 30 pJ

kernel:  # for `tilewright kernel`
  capability: 90
  registers: 65536  # this and the next are an SM's
  warps: 64

  # The fastest first. wgmma's rate is 4,096 operations a cycle on each SM at 1.98 GHz; the others' are estimates.
  intrinsics:
    - &wgmma {name: wgmma, m: 64, n: [16, 32, 64, 128, 256], k: 16, types: [fp16, bf16],
              scope: warpgroup, reads: shared, ops_per_second: 1070e12}
    - {<<: *wgmma, k: 32, types: [int8], ops_per_second: 2140e12}
    - {name: mma, m: 16, n: [8], k: 16, types: [fp16, bf16], scope: warp, reads: fragments, ops_per_second: 600e12}
    - {name: mma, m: 16, n: [8], k: 32, types: [int8], scope: warp, reads: fragments, ops_per_second: 1200e12}
    - {name: wmma, m: 16, n: [16], k: 16, types: [fp16, bf16], scope: warp, reads: fragments, ops_per_second: 600e12}
    - {name: wmma, m: 16, n: [16], k: 16, types: [int8], scope: warp, reads: fragments, ops_per_second: 600e12}

  fitted: true
  timing:
    launch: 0.57 us
    descriptor: 0.434 us
    block: 0.757 us
    latency: 0.448 us
    barrier: 0.0505 us
    second_kernel: 0.99 us
    shared_bandwidth: 245 GB/s
    sm_bandwidth: 351 GB/s
    pointer_bandwidth: 427 GB/s
    gather_bandwidth: 51.2 GB/s
    l2_bandwidth: 8060 GB/s
    l2_sharers: 2.59
    dram_bandwidth: 3300 GB/s
    store_bandwidth: 77.4 GB/s
    pointer_store_bandwidth: 29.4 GB/s
    epilogue_bandwidth: 36.3 GB/s

# NVIDIA A100 SXM 80 GB: 108 SMs, mma and pointer loads; timing not fitted
#
# The constants are the H100's, scaled by the clocks (1.41 to 1.76 GHz) and by DRAM (2.04 to 3.35 TB/s).
format: 1
name: a100
capability: 80
sms: 108
shared_memory: 164 KiB  # this and the next two are an SM's
registers: 65536
warps: 64

intrinsics:  # the fastest first
  - {name: mma, m: 16, n: [8], k: 16, types: [fp16, bf16], scope: warp, reads: fragments, ops_per_second: 312e12}
  - {name: mma, m: 16, n: [8], k: 32, types: [int8], scope: warp, reads: fragments, ops_per_second: 624e12}
  - {name: wmma, m: 16, n: [16], k: 16, types: [fp16, bf16], scope: warp, reads: fragments, ops_per_second: 312e12}
  - {name: wmma, m: 16, n: [16], k: 16, types: [int8], scope: warp, reads: fragments, ops_per_second: 624e12}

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

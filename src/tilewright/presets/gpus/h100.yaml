# NVIDIA H100 SXM: 132 SMs, wgmma and tensor descriptors; timing fitted to measurements
format: 1
name: h100
capability: 90
sms: 132
shared_memory: 228 KiB  # this and the next two are an SM's
registers: 65536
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

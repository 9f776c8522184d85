# NVIDIA H100 SXM: 132 SMs, wgmma and tensor descriptors; timing fitted to measurements
format: 1
name: h100
capability: 90
sms: 132
shared_memory: 228 KiB  # this and the next two are an SM's
registers: 65536
warps: 64

# The fastest first. The rates are sustained ones on random data, not the datasheet's.
intrinsics:
  - {name: wgmma, m: 64, n: [16, 32, 64, 128, 256], k: 16, types: [fp16, bf16], scope: warpgroup, reads: shared, ops_per_second: 900e12}
  - {name: wgmma, m: 64, n: [16, 32, 64, 128, 256], k: 32, types: [int8], scope: warpgroup, reads: shared, ops_per_second: 1800e12}
  - {name: mma, m: 16, n: [8], k: 16, types: [fp16, bf16], scope: warp, reads: fragments, ops_per_second: 500e12}
  - {name: mma, m: 16, n: [8], k: 32, types: [int8], scope: warp, reads: fragments, ops_per_second: 1000e12}
  - {name: wmma, m: 16, n: [16], k: 16, types: [fp16, bf16], scope: warp, reads: fragments, ops_per_second: 450e12}
  - {name: wmma, m: 16, n: [16], k: 16, types: [int8], scope: warp, reads: fragments, ops_per_second: 450e12}

fitted: true
timing:
  launch: 1.0 us
  descriptor: 0.4 us
  block: 0.8 us
  latency: 0.4 us
  step: 0.05 us
  second_kernel: 0.8 us
  shared_bandwidth: 264 GB/s
  sm_bandwidth: 250 GB/s
  pointer_bandwidth: 900 GB/s
  gather_bandwidth: 29 GB/s
  l2_bandwidth: 18700 GB/s
  dram_bandwidth: 2800 GB/s
  store_bandwidth: 100 GB/s
  pointer_store_bandwidth: 38 GB/s
  epilogue_bandwidth: 74 GB/s

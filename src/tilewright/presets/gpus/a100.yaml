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
  launch: 1.25 us
  descriptor: 0.499 us
  block: 0.999 us
  latency: 0.499 us
  step: 0.0624 us
  second_kernel: 0.999 us
  shared_bandwidth: 211 GB/s
  sm_bandwidth: 200 GB/s
  pointer_bandwidth: 721 GB/s
  gather_bandwidth: 23.2 GB/s
  l2_bandwidth: 15000 GB/s
  dram_bandwidth: 1710 GB/s
  store_bandwidth: 80.1 GB/s
  pointer_store_bandwidth: 30.4 GB/s
  epilogue_bandwidth: 59.3 GB/s

# A SIMT GPU: 16 cores of 128 lanes, every operand read from a lane's registers, to compare with cpu and tpu-v1
#
# No real chip. It has tpu-v1's technology, clock, 8-bit arithmetic and DRAM, so that only the architecture differs.
# Energies are at 45 nm, from Horowitz, ISSCC 2014 (70 pJ to fetch and issue an instruction; 64 bits take 20 pJ in
# 32 KB, 100 pJ in 1 MB and 1.3 nJ in DDR3), and from Aladdin's 40 nm library (0.009 pJ a register bit).
format: 2
name: gpu
clock: 700 MHz
bits: {W: 8, I: 8, O: 8, partial: 32}
counting: {holds_inputs: never}
mac: {energy: 2.49 pJ}  # a warp's 32 lanes share an instruction, and each does 0.3 pJ of arithmetic

array:  # a thread keeps its own sums, so no reduction is unrolled
  - {name: lanes, size: 128, dataflow: [filters, positions, groups]}
  - {name: cores, size: 16, dataflow: [filters, positions, groups]}

memories:  # from the innermost
  - name: registers
    size: 256 B  # 64 of 32 bits in each lane
    operands: [W, I, O]
    serves: []
    width: 32 bit
    energy: 0.288 pJ
    ports:  # each MAC reads two inputs and a sum, and writes the sum
      - {name: weight, carries: [W read]}
      - {name: input, carries: [I read]}
      - {name: sum, carries: [O read_down]}
      - {name: result, carries: [write_from_below]}
      - {name: load_store, carries: [write_from_above, read_up]}
  - name: shared_memory
    size: 32 KiB
    operands: [W, I, O]
    serves: [lanes]
    width: 128 B
    word: 8 B
    energy: 320 pJ
  - name: l2_cache
    size: 1 MiB
    operands: [W, I, O]
    serves: all
    width: 256 B
    word: 8 B
    energy: 3.2 nJ
  - name: dram
    size: unlimited
    operands: [W, I, O]
    serves: all
    width: 64 bit
    energy: 1.3 nJ
    bandwidth: 34 GB/s

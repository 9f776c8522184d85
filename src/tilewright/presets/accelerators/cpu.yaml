# A scalar CPU: one MAC a cycle, every operand read from a register, to compare with gpu and tpu-v1
#
# No real chip. It has tpu-v1's technology, clock, 8-bit arithmetic and DRAM, so that only the architecture differs.
# Energies are at 45 nm, from Horowitz, ISSCC 2014 (70 pJ to fetch and issue an instruction; 64 bits take 20 pJ in
# 32 KB, 100 pJ in 1 MB and 1.3 nJ in DDR3), and from Aladdin's 40 nm library (0.009 pJ a register bit).
format: 2
name: cpu
clock: 700 MHz
bits: {W: 8, I: 8, O: 8, partial: 32}
counting: {holds_inputs: never}
mac: {energy: 70.3 pJ}  # an instruction of its own, and 0.3 pJ of arithmetic

array:
  - {name: core, size: 1}

memories:  # from the innermost
  - name: registers
    size: 128 B  # 32 of 32 bits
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
  - name: l1_cache
    size: 32 KiB
    operands: [W, I, O]
    serves: all
    width: 64 bit
    energy: 20 pJ
  - name: l2_cache
    size: 1 MiB
    operands: [W, I, O]
    serves: all
    width: 64 bit
    energy: 100 pJ
  - name: dram
    size: unlimited
    operands: [W, I, O]
    serves: all
    width: 64 bit
    energy: 1.3 nJ
    bandwidth: 34 GB/s

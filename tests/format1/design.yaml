format: 1
name: few-4
clock: 200 MHz
bits: {W: 8, I: 8, O: 8, partial: 16}
mac: {energy: 0.2438 pJ, area: 0.0006782 mm2}
array:
- name: D1
  size: 2
  dataflow: [filters]
- name: D2
  size: 2
  dataflow: [X, reduction]
memories:
- name: buffer_O_1KiB
  size: 1 KiB
  operands: [O]
  serves: [D1, D2]
  read_energy: 1.324 pJ
  write_energy: 2.065 pJ
  area: 0.003432 mm2
  width: 32 bit
  ports: shared
- name: buffer_WI_1KiB
  size: 1 KiB
  operands: [W, I]
  serves: [D1, D2]
  read_energy: 1.324 pJ
  write_energy: 2.065 pJ
  area: 0.003432 mm2
  width: 32 bit
  ports: shared
- name: dram
  size: unlimited
  operands: [W, I, O]
  serves: [D1, D2]
  read_energy: 256 pJ
  write_energy: 256 pJ
  width: 32 bit
  rate: 0.5
  ports: shared

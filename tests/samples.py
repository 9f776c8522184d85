"""Small files that the tests of the readers and the commands share."""

CHIP = """\
format: 1
name: chip
clock: 500 MHz
mac: {energy: 0.25 pJ}
array:
  - {name: rows, size: 4}
  - {name: columns, size: 8}
memories:
  - {name: registers, size: 16 B, operands: [W], serves: [], width: 8 bit, energy: 0.5 pJ}
  - {name: buffer, size: 4 KiB, operands: [W, I, O], bypass: [W], serves: all, width: 8 B,
     read_energy: 8 pJ, write_energy: 10 pJ, area: 0.02 mm2}
  - {name: dram, size: unlimited, operands: [W, I, O], serves: all, width: 8 B, energy: 1.3 nJ, bandwidth: 2 GB/s}
"""

ZIGZAG_CHIP = """\
name: theirs
operational_array:
  unit_energy: 0.1
  unit_area: 0.25
  dimensions: [D1, D2]
  sizes: [4, 8]
  systolic_dimensions: [D2]
dataflows:
  D1:
    - K, 4
    - D, 2
memories:
  near:
    size: 4096
    r_cost: 1
    w_cost: 2
    area: 0.5
    latency: 1
    operands: [I2]
    force_double_buffering: true
    served_dimensions: [D1]
    ports:
      - {name: r_port_1, type: read, bandwidth_min: 8, bandwidth_max: 16, allocation: ['I2, tl']}
      - {name: w_port_1, type: write, bandwidth_min: 16, bandwidth_max: 16, allocation: ['I2, fh']}
  far:
    size: 1e9
    r_cost: 100
    w_cost: 100
    area: 0
    latency: 1
    operands: [I1, I2, O]
    served_dimensions: [D1, D2]
    ports:
      - name: rw_port_1
        type: read_write
        bandwidth_min: 64
        bandwidth_max: 64
        allocation: ['I1, tl', 'I2, tl', 'O, tl', 'O, fl']
"""

PRODUCT = "O[m,k] += I[m,c] * W[c,k]"

# PRODUCT with m=6, k=16, c=12 on CHIP
PRODUCT_MAPPING = {
    "spatial": {"rows": [["C", 4]], "columns": [["K", 8]]},
    "temporal": [["M", 6], ["C", 3], ["K", 2]],
    "cuts": {"W": {"registers": 1, "dram": 3}, "I": {"buffer": 3, "dram": 3}, "O": {"buffer": 2, "dram": 3}},
    "buffers": {"O": {"buffer": 2}},
}


def written(folder, text, name="file.yaml"):
    path = folder / name
    path.write_text(text, encoding="utf-8")
    return path

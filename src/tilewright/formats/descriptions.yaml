# What an editor shows for each key of our files, under the name of the class that declares the key.
# Only `tilewright schema` reads this, so it costs the other commands nothing.

HardwareFile:
  format: &format The version of this format. Earlier ones open too.
  name: The name in reports. The file's name if left out.
  clock: &clock Turns cycles into time. A bandwidth per second needs it.
  node: &node The technology, from 5 to 90 nm, for which the energies, areas and leakage that are left out are estimated.
  bits: &bits "Widths for a model that has none: one number, or W, I, O and partial."
  number_format: The numbers that the array multiplies.
  counting: Whose way of counting accesses to follow, or its four switches.
  mac: &mac The costs of a multiply-accumulate unit. Estimated from node if left out.
  macro: Makes the array one that computes in its memory. Its clock and the MAC's costs then follow.
  confidence: How sure a compressed tile with random zeros is to fit the room set aside for it. 99.9% if left out.
  hop_energy_per_bit: The energy of passing one bit to a neighbour on a systolic axis.
  array: The axes of the MAC array. Several arrays are one more axis.
  memories: The levels, from the innermost. An operand starts and ends in the last one that holds it.
  leakage: &leakage What the rest of the chip draws all the time, such as its clock tree and its links.
  startup: Time before each layer or fused group, in cycles or in seconds.
  vector_units: What does the work other than products. Each layer takes the first that can; epilogues take the first.
  schedule: &schedule What may stay on the chip between layers by default. Nothing, whole tensors, or tiles too.
  fusion: The groups that may run tile by tile. Any, or only attention, as in a library of kernels.
  links: What joins several of these chips, from the nearest.
  chips: How many of these chips share the work, unless --chips says otherwise.
  kernel: What `tilewright kernel` needs to know of a GPU, beside the axis sms and the memory shared_memory.
LinkEntry:
  name: What reports call this link.
  chips: The most that it joins.
  bandwidth: What one chip sends over all its wires. It receives as much at once.
  efficiency: The share of that bandwidth which collectives reach.
  latency: Of one hop.
  energy_per_bit: Of sending one bit.
  topology: A switch takes one hop between any two chips. A ring and a square torus take more.
NarrowEntry:
  bits: The widest that both factors may be.
  rate: The products that a unit then adds up in one step.
  energy: Of one such multiply-accumulate.
VectorUnitEntry:
  name: What reports and mappings call this unit.
  lanes: Elements worked on at once, at each instance of its memory.
  memory: The memory that it reads and writes, which holds I and O.
  operations: The classes of work that it can do. If left out, all, with the costs estimated from node.
  area: Of one instance.
  leakage: Of one instance.
  bandwidth: Of a read port and a write port of its own. It uses the memory's ports if left out.
OperationsEntry:
  arithmetic: Sums, products, comparisons and conversions.
  sigmoid: The sigmoid and tanh, which a small table gives.
  special: Division, roots, exponentials and other functions.
  opaque: Work without a scalar form, such as a gather or a sort, for each element.
ThroughputEntry:
  rate: Operations a cycle in one lane.
  energy: Of one operation, with the lane's registers.
BitsEntry:
  W: Bits of a weight.
  I: Bits of an input.
  O: Bits of a finished output.
  partial: Bits of a partial sum. As wide as a product if left out.
MacEntry:
  leakage: Of one unit. Estimated if its area is.
  energy: Of one multiply-accumulate.
  area: Of one unit.
  cycles: The cycles that one step of the array takes.
  narrow: Widths at which a unit does several MACs a step.
MacZeros:
  gates: The operands whose zeros cost a MAC no energy.
  skips: The operands whose zeros cost a MAC neither energy nor a cycle.
  pattern: The only zeros that can be skipped, such as 2:4. Any if left out.
  lookahead: The elements that a skipping unit works through before it waits for the others. 16 if left out.
  compacts: In place of lookahead, the elements whose non-zeros are dealt out among the units at once.
MemoryZeros:
  formats: "By operand, how zeros are left out: bitmask, coordinates, run-length, or a pattern such as 2:4."
  gates: By operand, the others on whose zeros its accesses for the MACs cost no energy.
  skips: By operand, the others on whose zeros its accesses for the MACs cost neither energy nor time.
MacroEntry:
  kind: Whether a column adds its products as charge, or in a tree of adders.
  rows: The axis along which products are added.
  columns: The axis along which an input is shared.
  serial_bits: The bits of an input that enter in each cycle.
  converter_bits: The resolution of an analog macro's ADCs.
CountingEntry:
  holds_inputs: When an input that stays put under the MACs is read only once.
  skips_first_read: A sum's first term is written without reading the sum first.
  packs_sums: A memory that sends sums up for the last time, or is their home, holds them at the results' width.
  moves_padding: A convolution's padded zeros are moved like data.
  shares_overlaps: One read serves all the windows that hold its element, not only equal ones.
  shares_diagonals: Without shares_overlaps, equal windows of different outputs still share a read.
  pays_drains: Reading outputs to send them up costs energy.
  compresses_sums: Partial sums move between memories as if they had the outputs' zeros.
AxisEntry:
  name: What memories, constraints and mappings call this axis.
  size: The number of units along it.
  systolic: Data passes from neighbour to neighbour, with hops, fill and drain.
  dataflow: All that a product may unroll here, such as [reduction] or [K <= 8, OX]. Anything if left out.
  multicast: One read of an input reaches all instances along this axis.
PortSpeed:
  width: The size of one access.
  word: The narrowest access; energy is paid in whole words. The width if left out.
  bandwidth: Of each port, per second or per cycle. One access a cycle if left out.
  rate: Accesses a cycle, in place of a bandwidth.
  efficiency: The share of the bandwidth that transfers reach.
PortEntry:
  name: The port's name in reports.
  carries: >-
    Operands, directions or both, such as W, read or O read_up. The directions are read_down, write_from_above,
    write_from_below, read_up, read, write and all.
MemoryEntry:
  name: What reports and mappings call this memory.
  size: Of one instance, or unlimited.
  operands: What it holds, of W, I and O. Several operands share its room.
  serves: "The axes along which one instance feeds all units: [] for one in every unit, all for a single one."
  energy: Of one access of the full width.
  read_energy: Of one read of the full width, in place of energy.
  write_energy: Of one write of the full width, in place of energy.
  area: Of one instance.
  leakage: Of one instance. Estimated if its area is.
  banks: For estimates, the memory is this many SRAMs that share out its size and its width.
  node: This memory's technology, in place of the file's.
  ports: separate (one reads, one writes), shared (one does both), or a list. Shared if there is a bandwidth.
  bypass: The operands that may skip this level. The mapper decides.
  buffers: Tiles held of each operand; 2 forces double-buffering. The mapper chooses 1 or 2 if left out.
  window: A sliding window's overlap is kept (time), or also taken from other units (neighbours).
  whole_tiles: Each fill covers the whole systolic array, padded with zeros.
  folds: The systolic array fills and drains for each tile held here, not once a layer.
  latency: Time from asking for a tile until it starts to come down. The port is free meanwhile.
  block: Over a layer, each instance pays for a whole number of blocks of this many words.
  cluster: This many instances share one array, and those in use are rounded up to it.

ConstraintsFile:
  format: *format
  layers: Entries under a layer's name, an operator, or default. A layer takes the closest, in that order.
  fuse: Groups of layers that must run tile by tile under shared loops.
  apart: Lists of layers of which no two may be fused. A list of one keeps that layer out of every fused group.
_PinnedGroup:
  layers: The group has these layers and all between them.
  loop: Its outermost shared loop, by its name in the last layer. The search chooses if left out.
  tile: The steps of that loop in one tile. The search chooses if left out.
  overlap: Whether the overlap of windows is kept in line buffers or recomputed. The search chooses if left out.
_Entry:
  spatial: For each listed axis, all that it may unroll, such as [K <= 8, OX]. Other axes are free.
  order: The innermost temporal loops, from the innermost. Whatever is left out goes above them.
  tiles: For each listed memory, the most steps of a loop that a tile there may span, such as [K <= 4].
  mapping: A whole mapping, as `map --json` writes it. It stands alone in its entry.
MappingEntry:
  unit: The vector unit that runs the layer. The MAC array if left out.
  packed: Groups of a convolution that share a tile, along its diagonal.
  spatial: The loops unrolled on each axis, with their sizes.
  temporal: The loops in time with their sizes, from the innermost.
  cuts: For each operand and memory, how many temporal loops its tile covers. A memory without a cut is bypassed.
  buffers: For each operand and memory, the tiles held at once. 1 if left out.
  windows: For each operand, the memories in which its tile slides and only the new part is fetched.
  residence: What stays on chip between layers, from `map --resident`.
_Residence:
  homes: The memory in which an operand stays.
  reserved_bits: The room that other layers' tensors take in each memory.

WorkloadFile:
  format: *format
  name: The network's name. The file's name if left out.
  sizes: Named sizes for loops and repeats, which --size may change.
  inputs: The network's input tensors. If left out, those that nothing writes, weights apart.
  outputs: The network's output tensors. If left out, those that nothing reads.
  feeds: The model's inputs by name, each a view, where they are not whole tensors.
  results: The model's outputs by name, each a view, where they are not whole tensors.
  layers: The layers, joined by their tensors' names.
  not_modelled: Unknown operators, which no layer prices.
  tensors: The tensors by name, where the layers do not say all about them.
_Layer:
  name: What constraints and results call this layer.
  op: Its kind, such as Conv or Gemm.
  einsum: What it computes, such as O[m,k] += I[m,c] * W[c,k].
  loops: Each loop's size, as a number or a name from sizes.
  extents: An operand's shape, where padding is uneven or a stride leaves elements over.
  tensors: The tensors that W, I and O are, in place of the einsum's names.
  combine: mul makes the product element-wise, with no MACs.
  bits: Widths of W, I, O and partial sums.
  sparsity: For W, I and O, a pattern such as 2:4, or the share of non-zeros.
  repeats: How often it runs in sequence.
  fused: Operators on its results, such as a bias or an activation.
  body: What it computes at one point, as a formula of I, W and views, in place of the einsum's product or sum.
  row: The loop along which the body's row_max, row_sum and row_flip work.
  views: Where W, I, O and the parameters that formulas name lie in their tensors, such as bias[k] or x[4:8, 8:1]+32.
  reads: The views that an opaque layer reads.
  writes: The views that an opaque layer writes.
_Fused:
  value: Its formula of x, the value so far, and of views. Follows from op if left out.
  op: The operator, such as Bias or Relu.
  name: Its name. The layer's if left out.
  parameters: How many parameters it reads.
_Skipped:
  name: The operator's name in reports.
  op: Its kind, such as Softmax.
  inputs: The tensors that it reads.
  outputs: The tensors that it writes.
_Tensor:
  shape: The size of each dimension.
  constant: Its values are known before the network runs.
  cache: It outlives the pass, and grows in place.
  type: Its elements' type, such as int64. Real numbers if left out.
  bits: The width in which a quantized model stores it.
  signed: Whether those stored values have a sign.

SpaceFile:
  format: *format
  name: The space's name. The file's name if left out.
  node: *node
  clock: *clock
  bits: *bits
  mac: *mac
  arrays: The shapes of the MAC array, such as 16x16.
  unrollings: Each lists what every axis may unroll, and makes a design with each shape. The list or an axis may be free.
  pool: The memories from which designs are built.
  dram: The memory outside the chip.
  rules: Which hierarchies count as designs.
  vector_unit: Gives each design a vector unit, with each number of lanes in turn.
  leakage: *leakage
  schedule: *schedule
_VectorEntry:
  lanes: One number or several.
  operations: The rate and the energy of every class of work. Estimated from node if left out.
  area: Of one lane.
  leakage: Of one lane.
_MacEntry:
  leakage: Of one unit.
  energy: Of one multiply-accumulate.
  area: Of one unit.
_PoolEntry:
  in_pe: Memories of which each unit has its own.
  outside_pe: Memories that the whole array shares.
_Priced:
  energy: Of reading or writing one word.
  read_energy: Of reading one word, in place of energy.
  write_energy: Of writing one word, in place of energy.
_PartEntry:
  size: One size or several. The entry stands for each size with each width.
  width: One word's size, or several.
  area: Of one such memory. Like the energies, it needs an entry with one size and one width.
  leakage: Of one such memory. Estimated if its area is.
_DramEntry:
  width: The size of one word.
  bandwidth: Per second or per cycle. One word a cycle if left out.
_RulesEntry:
  levels_in_pe: "The levels that each operand passes in a unit: at most N, or [least, most]."
  levels_outside_pe: "The levels that each operand passes outside the units: at most N, or [least, most]."
  size_ratio: A level is at least this many times the one under it, all its instances together.
  least_share: The part of the area budget that a design must use, such as 75%.
  banks: A memory outside the units is this many of the pool's, each of which moves a word a cycle.
  hierarchies: even keeps the designs in which all operands pass as many levels, and uneven the others.

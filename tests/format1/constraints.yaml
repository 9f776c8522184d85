format: 1
layers:
  default:
    spatial: {columns: [K <= 4, X]}
  Gemm:
    spatial: {rows: [C 4], columns: [K]}
    order: [M]

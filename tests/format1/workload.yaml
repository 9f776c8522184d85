format: 1
name: tiny
sizes: {batch: 2}
layers:
  - name: conv
    op: Conv
    einsum: A[b,k,x] += W[k,c,r] * X[b,c,x+r-1]
    loops: {b: batch, k: 12, c: 4, x: 16, r: 3}
    extents: {I: [2, 4, 16]}
    fused: [{op: Bias, parameters: 12}, {op: Relu}]
  - name: pool
    einsum: P[b,k,x] max= A[b,k,2*x+r]
    loops: {b: batch, k: 12, x: 8, r: 2}
  - name: logits
    op: Gemm
    einsum: Y[m,k] += P[m,c] * V[c,k]
    loops: {m: batch, k: 10, c: 96}
    bits: {W: 4}
    repeats: 2

title: MXNet survives a failed CUDA call in a GPU worker thread
source: https://github.com/apache/mxnet/issues/14317
frameworks: [mxnet-cu90, mxnet-cu112]
run: repro.py
axes: []
only: {cuda: simulated, cpu: host, os: debian-12} # glibc 2.41 refuses the executable stack of 1.3.1.
timeout: 120
cuda_errors: {cusolverDnCreate: 7}
env: {MXNET_GPU_WORKER_NTHREADS: "1"}
expect: {output: '^the process survived$'}
known:
  - signal: SIGABRT
    output: '(?s)terminate called.*\(7 vs\. 0\) (: )?Create cusolver handle failed'
    reason: The worker thread creates its CUDA handles outside any exception handler.
